"""Encoding detection and decoding of text files. No other module decodes a file's bytes."""

import io
from collections.abc import Generator
from contextlib import contextmanager
from typing import BinaryIO, TextIO

from unlogit.utils.disk import FilePath, open_binary
from unlogit.utils.errors import InputError

# Unicode and the common Windows code pages. More candidates cause misdetection of short Western European files.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "cp1253", "cp1254", "gb18030", "big5", "cp932", "cp949"),
)
_HEAD_BYTES, _BLOCK_BYTES, _MAX_SAMPLE_BYTES = 2**12, 2**20, 2**17


@contextmanager
def open_text(path: FilePath, newline: str | None = None) -> Generator[TextIO]:
    """Open a file in the encoding that chardet detects. `newline` is as for `open`."""
    import chardet

    with open_binary(path) as file:
        sample = _read_sample(file)
        encoding = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
        if encoding is None:
            raise InputError(f"{path} is not a text file. Save it as UTF-8, or give it the suffix of its format.")
        encoding = "utf-8" if encoding == "ascii" else encoding  # Arrow reads UTF-8 without transcoding
        _require_single_encoding(file, sample, encoding, path)
        file.seek(0)
        try:
            yield io.TextIOWrapper(file, encoding, newline=newline)
        except UnicodeError as error:
            raise InputError(f"{path} is not {encoding} throughout ({error}). Save it as UTF-8.") from error


def read_text(path: FilePath) -> str:
    with open_text(path) as stream:
        return stream.read()


def get_encoding_notes(source: str, stream: TextIO) -> tuple[str, ...]:
    if stream.encoding.startswith("utf"):
        return ()
    return (f"{source} is not UTF-8, so it was read as {stream.encoding}. If its text is garbled, save it as UTF-8.",)


def _read_sample(file: BinaryIO) -> bytes:
    """Return the start of the file and its later non-ASCII lines, since only those distinguish encodings."""
    sample = file.read(_HEAD_BYTES) + file.readline(_HEAD_BYTES)
    while len(sample) < _MAX_SAMPLE_BYTES and (block := file.read(_BLOCK_BYTES) + file.readline()):
        if not block.isascii():
            sample += b"".join(line for line in block.splitlines(keepends=True) if not line.isascii())
    return sample


def _require_single_encoding(file: BinaryIO, sample: bytes, encoding: str, path: FilePath) -> None:
    """Reject a UTF-8 file to which lines in a code page were added, or the reverse."""
    if encoding.startswith("utf"):
        return
    lines = [line for line in sample.splitlines() if not line.isascii()]
    invalid_lines = [line for line in lines if not _is_utf8(line)]
    # Text in a multi-byte code page is often valid UTF-8 by chance.
    tolerated_count = 0 if encoding.startswith("cp125") else len(invalid_lines)
    if len(lines) - len(invalid_lines) > tolerated_count:
        file.seek(0)
        line_number = next((number for number, line in enumerate(file, 1) if not _is_utf8(line)), 1)
        raise InputError(f"{path}, line {line_number}: this line is not UTF-8, but others are. Save it all as UTF-8.")


def _is_utf8(line: bytes) -> bool:
    return line.decode(errors="ignore").encode() == line
