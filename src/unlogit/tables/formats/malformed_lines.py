"""Lines that cannot be parsed. A log may have a few, such as a server's banner or a truncated last line."""

from dataclasses import dataclass, field

from unlogit.tables.sheet import describe_dropped_lines
from unlogit.utils.errors import InputError

# Malformed lines may cluster, so their fraction is tested while reading only once there are this many.
_MAX_CLUSTER_LINE_COUNT = 10_000


@dataclass
class MalformedLines:
    """Collects malformed lines, and raises the first one's error if they exceed `max_fraction` of all lines."""

    max_fraction: float
    line_numbers: list[int] = field(default_factory=list)
    first_error: InputError | None = None

    def add_line(self, line_number: int, error: InputError) -> None:
        self.first_error = self.first_error or error
        self.line_numbers.append(line_number)
        if not self.max_fraction or len(self.line_numbers) > _MAX_CLUSTER_LINE_COUNT + self.max_fraction * line_number:
            raise self.first_error

    def build_notes(self, row_count: int) -> tuple[str, ...]:
        """Return the note for a file that also has `row_count` valid rows, or raise if those are too few."""
        if self.first_error is None:
            return ()
        if len(self.line_numbers) > self.max_fraction * (row_count + len(self.line_numbers)):
            raise self.first_error
        return (describe_dropped_lines(self.line_numbers, "cannot be parsed"),)
