"""A file's text, whatever its compression, encoding and line ends."""

import gzip
import io
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from charset_normalizer import from_bytes
from charset_normalizer.utils import identify_sig_or_bom

from ordinal_ext.data.messages import warn

MAX_LINE_LENGTH = 8 << 20

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]


class TextFile:
    """Reads a file once, so it may be a pipe. Only its `head` is read until `body` is asked for."""

    def __init__(self, path: Path, encoding: str | None, content: bytes | None = None) -> None:
        self.path, self._encoding = path, encoding
        self._blocks = _read_blocks(path) if content is None else iter([content])
        self.start = bytearray(next(self._blocks, b""))

    @cached_property
    def head(self) -> str:
        head = self.start
        for block in self._blocks:
            head += block
            if max(head.count(b"\n"), head.count(b"\r")) > 8:
                end = max(head.rfind(b"\n"), head.rfind(b"\r"))
                head = head[: end - end % 4 if b"\0" in head else end]  # Cut no character in two.
                break
        return self._decode(bytes(head))

    def body(self) -> bytes:
        """The whole text, in UTF-8 and with a last line end."""
        content = b"".join([self.start, *self._blocks])
        if self._encoding or not content.isascii() or b"\0" in content or b"\r" in content:
            content = self._decode(content).encode()
        return content if content.endswith(b"\n") else content + b"\n"

    def open_binary(self) -> BinaryIO:
        """For a reader that seeks. A pipe or a gzipped file is first read into memory."""
        if self.path.is_file():
            with self.path.open("rb") as file:
                if file.read(4) == self.start[:4]:
                    return self.path.open("rb")
        return io.BytesIO(b"".join([self.start, *self._blocks]))

    def _decode(self, content: bytes) -> str:
        encoding = identify_sig_or_bom(content)[0] or self._encoding or self._detect(content)
        try:
            text = content.decode(encoding).removeprefix("\ufeff")
        except LookupError:
            raise ValueError(f"--encoding: {encoding!r} is not a text encoding") from None
        except UnicodeError:
            fault = f"the text is not valid {encoding.replace('_', '-')}; save it as UTF-8"
            raise ValueError(f"{self.path}: {fault}") from None
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if (nul := text.find("\0")) >= 0:
            line = text.count("\n", 0, nul) + 1
            fault = "holds a NUL byte, so this is not a text table; save it as CSV"
            raise ValueError(f"{self.path}: line {line} {fault}")
        return text

    def _detect(self, content: bytes) -> str:
        # Cells are not prose: disorder must rule nothing out, and valid UTF-8 is never chance.
        matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1e9)
        match = min(matches, key=lambda match: match.encoding != "utf_8" or b"\0" in content)
        if not match.encoding.startswith("utf"):
            warn(self.path, "not UTF-8, so read as Latin-1; --encoding names another encoding")
        return match.encoding


def _read_blocks(path: Path) -> Iterator[bytes]:
    """The file's bytes, unzipped. An endless line is refused before it is held."""
    line, unfinished = 1, 0
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            while block := stream.read(1 << 19):
                last_end = max(block.rfind(b"\n"), block.rfind(b"\r"))
                unfinished = len(block) - last_end - 1 + (unfinished if last_end < 0 else 0)
                if unfinished > MAX_LINE_LENGTH:
                    raise ValueError(
                        f"{path}: line {line} is longer than the limit of {MAX_LINE_LENGTH:,} "
                        "bytes; keep fewer columns"
                    )
                line += block.count(b"\n")
                yield block
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path}: the gzip data is damaged ({error}); copy it again") from None
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}; check the path") from None
