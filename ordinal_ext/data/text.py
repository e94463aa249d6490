"""A file's text, whatever its compression, encoding and line ends."""

import gzip
import io
import re
import warnings
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes
from charset_normalizer.utils import identify_sig_or_bom

MAX_LINE_LENGTH = 8 << 20

_BLOCK_LENGTH = 1 << 20
_HEAD_LINES = 8
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]
_NOT_TEXT = {
    rb"PK\x03\x04": "a workbook or a zip archive",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"PAR1\x15": "a Parquet file",
    rb"\x93NUMPY": "a NumPy array",
    rb"\xfd7zXZ|\x28\xb5\x2f\xfd": "a compressed archive",
    rb"\x89PNG|\xff\xd8\xff": "an image",
}


class TextFile:
    """Reads a file once, so it may be a pipe. Only its `head` is read until `body` is asked for."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self._encoding = path, encoding
        self._blocks = _read_blocks(path)
        self._start = bytearray(next(self._blocks, b""))
        for signature, kind in _NOT_TEXT.items():
            if re.match(signature, self._start):
                raise ValueError(f"{path}: this is {kind}, not a table; save it as CSV")
        while _count_lines(self._start) < _HEAD_LINES and (block := next(self._blocks, b"")):
            self._start += block
        end = len(self._start)
        if end >= _BLOCK_LENGTH and _count_lines(self._start) >= _HEAD_LINES:
            end = max(self._start.rfind(b"\n"), self._start.rfind(b"\r"))
            end -= end % 4 if b"\0" in self._start else 0  # Cut no wide character in two.
        self.head = self._decode(bytes(self._start[:end]))

    def body(self) -> io.BytesIO:
        """The whole text, in UTF-8 and with a last line end."""
        body = io.BytesIO()
        body.writelines(chain([self._start], self._blocks))
        content = body.getvalue()
        if self._encoding or not content.isascii() or b"\0" in content:
            content = self._decode(content).encode()
        elif b"\r" in content:
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return io.BytesIO(content if content.endswith(b"\n") else content + b"\n")

    def _decode(self, content: bytes) -> str:
        stated = identify_sig_or_bom(content)[0] or self._encoding
        try:
            text = content.decode(stated or self._detect(content)).removeprefix("\ufeff")
        except LookupError:
            raise ValueError(f"--encoding: {stated!r} is not a text encoding") from None
        except UnicodeError:
            name = str(stated).replace("_", "-")
            raise ValueError(
                f"{self.path}: the text is not valid {name}; save it as UTF-8"
            ) from None
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if (nul := text.find("\0")) >= 0:
            line = text.count("\n", 0, nul) + 1
            raise ValueError(
                f"{self.path}: line {line} holds a NUL byte, so this is not a text table; "
                "save it as CSV"
            )
        return text

    def _detect(self, content: bytes) -> str:
        # Cells are not prose: disorder must rule nothing out, and valid UTF-8 is never chance.
        matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1e9)
        match = min(matches, key=lambda match: match.encoding != "utf_8" or b"\0" in content)
        if not match.encoding.startswith("utf"):
            message = "not UTF-8, so read as Latin-1; --encoding names another encoding"
            warnings.warn(f"{self.path}: {message}", stacklevel=2)
        return match.encoding


def _count_lines(content: bytes | bytearray) -> int:
    return content.count(b"\n") or content.count(b"\r")


def _read_blocks(path: Path) -> Iterator[bytes]:
    """The file's bytes, unzipped. An endless line is refused before it is held."""
    line, unfinished = 1, 0
    try:
        with path.open("rb") as file:
            stream: io.BufferedIOBase = file
            if file.peek(2).startswith(b"\x1f\x8b"):
                stream = gzip.GzipFile(fileobj=file)
            while block := stream.read(_BLOCK_LENGTH):
                last_end = max(block.rfind(b"\n"), block.rfind(b"\r"))
                unfinished = len(block) - last_end - 1 + (unfinished if last_end < 0 else 0)
                if unfinished > MAX_LINE_LENGTH:
                    raise ValueError(
                        f"{path}: line {line} is longer than the limit of {MAX_LINE_LENGTH:,} "
                        "bytes; keep fewer columns"
                    )
                line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                yield block
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path}: the gzip data is damaged ({error}); copy it again") from None
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}; check the path") from None
