"""`comparison.json` and `differences.csv`."""

from collections.abc import Iterator
from pathlib import Path

from unlogit.results.comparison import Comparison
from unlogit.serialization.query_log import RESUME_ADVICE
from unlogit.serialization.run_directory import write_json
from unlogit.tables.formats.delimited import encode_frame
from unlogit.utils.disk import write_chunks_atomically

COMPARISON_FILE = "comparison.json"
DIFFERENCES_FILE = "differences.csv"
_CHUNK_CELL_COUNT = 1_000_000


def write_comparison(directory: Path, comparison: Comparison) -> None:
    write_chunks_atomically(directory / DIFFERENCES_FILE, _encode_differences(comparison), RESUME_ADVICE)
    write_json(directory / COMPARISON_FILE, comparison.to_json())


def _encode_differences(comparison: Comparison) -> Iterator[bytes]:
    differences, schema = comparison.row_differences, comparison.schema
    chunk_size = max(1, _CHUNK_CELL_COUNT // (1 if schema.container == "text" else len(schema)))
    for start in range(0, max(1, comparison.differing_row_count), chunk_size):
        selection = slice(start, start + chunk_size)
        frame = differences.to_frame(schema, selection)
        frame.insert(0, "row", differences.row_indices[selection] + 1, allow_duplicates=True)
        yield encode_frame(frame, include_header=not start)
