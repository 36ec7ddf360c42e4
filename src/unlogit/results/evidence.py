"""What a comparison records for a reviewer's file: when it ran, on which files, and over which values."""

from dataclasses import dataclass
from typing import Any, Literal

from unlogit.inputs.input import Label

type SideKind = Literal["document", "model", "result", "table", "live"]


@dataclass(frozen=True)
class SideEvidence:
    name: str
    kind: SideKind
    # The SHA-256 of the file that defines the side, if there is one.
    sha256: str | None = None


@dataclass(frozen=True)
class TestedRange:
    """The values of one input in the rows that both sides scored. A category has `levels`, and a number the rest."""

    name: str
    low: float | None
    high: float | None
    levels: tuple[Label, ...]
    has_missing: bool


@dataclass(frozen=True)
class TermCoverage:
    """How many rows that both sides scored lie in a bin or level, and how many of those differ."""

    term: str
    given_count: int
    test_count: int
    differing_count: int


@dataclass(frozen=True)
class Evidence:
    # In ISO 8601, in UTC.
    date: str
    version: str
    sides: tuple[SideEvidence, SideEvidence]
    ranges: tuple[TestedRange, ...] = ()
    coverage: tuple[TermCoverage, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "date": self.date,
            "unlogit_version": self.version,
            "sides": [{"name": side.name, "kind": side.kind, "sha256": side.sha256} for side in self.sides],
            "ranges": [
                {
                    "input": item.name,
                    "low": item.low,
                    "high": item.high,
                    "levels": list(item.levels),
                    "missing": item.has_missing,
                }
                for item in self.ranges
            ],
            "coverage": [
                {
                    "term": item.term,
                    "given_rows": item.given_count,
                    "test_rows": item.test_count,
                    "differing_rows": item.differing_count,
                }
                for item in self.coverage
            ],
        }
