"""A file's text, whatever its compression, encoding and line ends."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import chardet

from ordinal_ext.data.messages import quote

MAX_LINE_LENGTH = 8 << 20

# A table's few words cannot tell one code page from another, so only Excel's Western one is tried.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# Western words have no such letters: these come from another code page, or from damaged UTF-8.
_GARBLED = re.compile(
    r"[^\0-\xa0\u2000-\u2122]{4}|(?<!\w)[À-ÖØ-öø-ÿ]{2,}(?!\w)|[a-z][£¥³¹¿Ÿ][a-z]|[ÂÃ][¡-¿]"
)


class TextFile:
    """Reads a file once, so it may be a pipe. Only its `head` is read until `body` is asked for."""

    def __init__(self, path: Path, encoding: str | None, content: bytes | None = None) -> None:
        self.path, self._encoding = path, encoding
        self._blocks = _read_blocks(path) if content is None else iter([content])
        self._held, self._line_start = io.BytesIO(), 0
        self._is_plain = True  # ASCII with Unix line ends, which needs no decoding
        self._read_more()
        self.start = self._held.getvalue()

    @cached_property
    def head(self) -> str:
        while self._read_more():
            if max(map(self._held.getvalue().count, b"\n\r")) > 8:
                head, end = self._held.getvalue(), self._line_start - 1
                # Cut no character in two.
                return self._decode(head[: end - end % 4 if b"\0" in head else end])
        return self._decode(self._held.getvalue())

    def body(self) -> bytes:
        """The whole text, in UTF-8 and with a last line end."""
        while self._read_more():
            pass
        content = self._held.getvalue()
        self._held.close()
        if self._encoding or not self._is_plain:
            content = self._decode(content).encode()
        return content if content.endswith(b"\n") else content + b"\n"

    def open_binary(self) -> BinaryIO:
        """For a reader that seeks. A pipe or a gzipped file is first read into memory."""
        if self.path.is_file():
            with self.path.open("rb") as file:
                if file.read(4) == self.start[:4]:
                    return self.path.open("rb")
        return io.BytesIO(b"".join([self.start, *self._blocks]))

    def _read_more(self) -> bool:
        """An endless line is refused before it is held."""
        block = next(self._blocks, b"")
        if (end := max(block.rfind(b"\n"), block.rfind(b"\r"))) >= 0:
            self._line_start = self._held.tell() + end + 1
        self._held.write(block)
        self._is_plain &= block.isascii() and b"\0" not in block and b"\r" not in block
        if self._held.tell() - self._line_start > MAX_LINE_LENGTH:
            line = self._held.getvalue().count(b"\n") + 1
            fault = f"is longer than the limit of {MAX_LINE_LENGTH:,} bytes; keep fewer columns"
            raise ValueError(f"{self.path}: line {line} {fault}")
        return bool(block)

    def _decode(self, content: bytes) -> str:
        encoding = self._encoding or _encoding_of(content)
        advice = "name its encoding with --encoding, or save it as CSV in UTF-8"
        try:
            text = content.decode(encoding).removeprefix("\ufeff")
        except LookupError:
            raise ValueError(f"--encoding: {encoding!r} is not a text encoding") from None
        except UnicodeError:
            raise ValueError(f"{self.path}: this is not valid {encoding} text; {advice}") from None
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if (nul := text.find("\0")) >= 0:
            fault = "holds a NUL byte, so this is not a text table; save it as CSV"
            raise ValueError(f"{self.path}: line {_line_at(text, nul)} {fault}")
        if not self._encoding and "1252" in encoding and (garbled := _GARBLED.search(text)):
            fault = f"is not UTF-8, and has {quote(garbled[0])} as Windows-1252"
            raise ValueError(
                f"{self.path}: line {_line_at(text, garbled.start())} {fault}; {advice}"
            )
        return text


def _encoding_of(content: bytes) -> str:
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    return (found["encoding"] or "utf-8").lower()


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _read_blocks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            yield from iter(lambda: stream.read(1 << 19), b"")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path}: the gzip data is damaged ({error}); copy it again") from None
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}; check the path") from None
