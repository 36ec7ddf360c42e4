"""Recognising a documented model's file, and selecting its reader."""

import re
from os.path import isfile
from pathlib import Path

from unlogit.importers.documented_model import DocumentedModel
from unlogit.inputs.schema import Schema
from unlogit.utils.disk import FilePath
from unlogit.utils.encoding import open_text
from unlogit.utils.errors import InputError

_PMML_SUFFIXES = (".pmml", ".xml")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_DELIMITED_SUFFIXES = (".csv", ".tsv")
# A file with one of these suffixes may hold something else, such as a pasted HTTP request.
_TEXT_SUFFIXES = ("", ".txt", ".text", ".log", ".out", ".rout", ".lst", ".md", ".tab")
# A URL, `cmd:PROGRAM` or a pasted command, whose last word may end in a document's suffix.
_TARGET_PREFIX = re.compile(r"(?i)\s*(?:https?://|cmd:|curl )")
_REQUEST_START = re.compile(
    r"(?im)^\W*(?:curl(?:\.exe)?\s|(?:GET|POST|PUT) \S*/|Invoke-(?:WebRequest|RestMethod)|fetch\()"
)
_SAMPLE_LENGTH = 2**16


def is_document(path: FilePath) -> bool:
    """Whether `path` names a documented model, by its suffix or, for a text file, by its content."""
    if _TARGET_PREFIX.match(str(path)):
        return False
    suffix = Path(path).suffix.lower()
    if suffix in (*_PMML_SUFFIXES, *_WORKBOOK_SUFFIXES, *_DELIMITED_SUFFIXES):
        return True
    if suffix not in _TEXT_SUFFIXES or not isfile(path):
        return False
    from unlogit.importers.printouts import is_printout
    from unlogit.importers.table_columns import has_table_header

    try:
        sample = _read_start(path, _SAMPLE_LENGTH)
    except InputError:
        return False
    if _REQUEST_START.search(sample):
        return False
    return is_printout(sample) or has_table_header(sample)


def read_document(path: FilePath, schema: Schema) -> DocumentedModel:
    """Read the documented model in `path`, whose terms refer to the inputs of `schema`."""
    from unlogit.importers.coefficient_table import build_documented_model, read_coefficients
    from unlogit.importers.printouts import MAX_PRINTOUT_LENGTH, is_printout, read_printout

    suffix = Path(path).suffix.lower()
    if suffix in _PMML_SUFFIXES:
        from unlogit.importers.pmml import read_pmml

        return read_pmml(path, schema)
    if suffix not in (*_DELIMITED_SUFFIXES, *_TEXT_SUFFIXES) or not is_printout(_read_start(path, _SAMPLE_LENGTH)):
        return read_coefficients(path, schema)
    text = _read_start(path, MAX_PRINTOUT_LENGTH + 1)
    if len(text) > MAX_PRINTOUT_LENGTH:
        raise InputError(
            f"{path} has more than the limit of {MAX_PRINTOUT_LENGTH:,} characters. Keep only the summary."
        )
    return build_documented_model(*read_printout(text, str(path)), schema)


def _read_start(path: FilePath, length: int) -> str:
    with open_text(path) as stream:
        return stream.read(length)


def read_document_schema(path: FilePath) -> Schema | None:
    """Return the inputs that a PMML file declares, or None for another kind of document."""
    if Path(path).suffix.lower() not in _PMML_SUFFIXES:
        return None
    from unlogit.importers.pmml import read_pmml

    return read_pmml(path, None).model.schema
