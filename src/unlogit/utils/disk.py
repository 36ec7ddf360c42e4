"""Reading and atomic writing of files. Every failure is raised as an InputError."""

import gzip
import os
import zlib
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from unlogit.utils.errors import InputError
from unlogit.utils.limits import MAX_FILE_BYTES

type FilePath = str | os.PathLike[str]

_GZIP_MAGIC = b"\x1f\x8b"


@contextmanager
def open_binary(path: FilePath) -> Generator[BinaryIO]:
    """Open a file for reading. A gzip file is decompressed as it is read."""
    try:
        with open(path, "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > MAX_FILE_BYTES:
                raise InputError(f"{path} has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}. Use a part of it.")
            if not file.peek().startswith(_GZIP_MAGIC):
                yield file
                return
            with gzip.GzipFile(fileobj=file) as content:
                if content.seek(MAX_FILE_BYTES + 1) > MAX_FILE_BYTES:
                    raise InputError(
                        f"{path} decompresses to more than the limit of {MAX_FILE_BYTES:,} bytes. Use a part of it."
                    )
                content.rewind()
                yield cast(BinaryIO, content)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a truncated or corrupt gzip file ({error}). Use a complete copy.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error


def write_atomically(
    path: FilePath, content: bytes, overwrite: bool = False, advice: str = "Name another file."
) -> None:
    """Write a file atomically. Different content is replaced only if `overwrite`. `advice` ends an error message."""
    output_path = Path(path)
    if not overwrite and output_path.is_file() and (size := output_path.stat().st_size):
        with open_binary(path) as file:
            if size != len(content) or file.read() != content:
                raise InputError(f"{path} exists already. Name another file, or replace it with --overwrite.")
    write_chunks_atomically(path, [content], advice)


def write_chunks_atomically(path: FilePath, chunks: Iterable[bytes], advice: str) -> None:
    """As `write_atomically` with `overwrite`, for content that is too large to hold at once."""
    output_path = Path(path)
    temporary_path = output_path.parent / f".{output_path.name}.{os.getpid()}.tmp"
    try:
        if output_path.exists() and not output_path.is_file():
            raise InputError(f"{path} is not a file. Name a file to write.")
        output_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("wb") as file:
                file.writelines(chunks)
            temporary_path.replace(output_path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. {advice}") from error
