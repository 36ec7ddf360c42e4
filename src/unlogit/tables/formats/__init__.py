"""Table formats, selected by suffix or else by content. Each format module has `read_file` and `encode_table`."""

from collections.abc import Sequence
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import ModuleType

import pyarrow as pa

from unlogit.inputs.input import Label
from unlogit.tables.formats.size_limit import SizeLimit
from unlogit.tables.sheet import Sheet
from unlogit.utils.disk import FilePath, write_atomically
from unlogit.utils.encoding import open_text
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.utils.keys import mask_keys

_MODULES_BY_SUFFIX = {
    **dict.fromkeys((".xlsx", ".xlsm"), "workbook"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "records"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv"), "delimited"),
}
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".npy", ".npz", ".pkl", ".pickle", ".feather", ".gz", ".zip")
# A file with an unknown suffix, such as access.log.1, is JSON Lines if most of this many first lines are objects.
_SAMPLE_LINE_COUNT = 60


def read_sheet(path: FilePath, as_text: bool = False, limit: SizeLimit | None = None) -> Sheet:
    """Read a table file. With `as_text`, numbers in a text file stay strings, which preserves their digits."""
    try:
        suffix = Path(str(path).lower().removesuffix(".gz")).suffix
        if suffix not in (*_MODULES_BY_SUFFIX, *_UNSUPPORTED_SUFFIXES) and _is_json_lines(path):
            suffix = ".jsonl"
        return _import_format_module(path, suffix).read_file(str(path), as_text, limit or SizeLimit())
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be read as a table: {shorten_repr(mask_keys(str(error)))}. "
            "Check that the suffix names its format, and save text as UTF-8."
        ) from error


def write_table(path: FilePath, header: Sequence[str], rows: Sequence[Sequence[Label | None]], overwrite: bool) -> None:
    suffix = Path(path).suffix.lower()
    write_atomically(path, _import_format_module(path, suffix).encode_table(header, rows, suffix), overwrite)


def _is_json_lines(path: FilePath) -> bool:
    with open_text(path) as stream:
        lines = list(islice(filter(None, map(str.strip, stream)), _SAMPLE_LINE_COUNT))
    return 2 * sum(line[0] + line[-1] == "{}" for line in lines) > len(lines)


def _import_format_module(path: FilePath, suffix: str) -> ModuleType:
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path} is a {suffix} file. Use CSV, TSV, JSON Lines, Parquet or xlsx.")
    return import_module(f"{__name__}.{_MODULES_BY_SUFFIX.get(suffix, 'delimited')}")
