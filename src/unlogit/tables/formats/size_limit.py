"""The limit on a table's size, which each format checks before it allocates the cells."""

from dataclasses import dataclass

from unlogit.utils.errors import InputError
from unlogit.utils.limits import MAX_TABLE_CELLS


@dataclass(frozen=True)
class SizeLimit:
    max_cell_count: int = MAX_TABLE_CELLS
    # The number of columns that do not count towards `max_cell_count`, such as the answers of a log.
    exempt_column_count: int = 0
    # The fraction of lines that are skipped if they cannot be parsed.
    max_malformed_fraction: float = 0.0

    def check_shape(self, source: str, row_count: int, column_count: int) -> None:
        if (cell_count := row_count * (column_count - self.exempt_column_count)) > self.max_cell_count:
            raise InputError(
                f"{source} has {cell_count:,} cells or more; the limit is {self.max_cell_count:,}. "
                "Use a subset of its rows."
            )
