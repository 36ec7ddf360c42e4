"""Statistics of a field's values over several replies."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import Any

from unlogit.answers import field_names
from unlogit.answers.fields import Field

# Further decimals are floating-point noise, not information (empirical; float64 has about 16 digits).
_MAX_DECIMAL_COUNT = 12
# Integers up to this value may be class indices; larger ones are points or amounts.
_MAX_CLASS_INDEX = 20
# Float32 probabilities miss a sum of 1 by up to about 1e-6.
_SUM_SLACK = 1e-5
# Independent fields are monotonically related over 4 values with probability 2/4! = 1/12; later replies correct that.
_MIN_MONOTONE_VALUE_COUNT = 4
# Rounding changes a value by at most half a step; the extra 0.01 steps allow for floating-point error (empirical).
_ECHO_TOLERANCE_STEPS = 0.51


def _compute_softmax(scores: list[float]) -> list[float]:
    padded = scores if len(scores) > 1 else [0.0, *scores]
    max_score = max(padded)
    weights = [math.exp(score - max_score) for score in padded]
    total = sum(weights)
    return [weight / total for weight in weights[-len(scores) :]]


# Common maps from raw values to displayed ones, up to a factor of 100: identity, softmax and confidence.
_DISPLAY_TRANSFORMS: tuple[Callable[[list[float]], list[float]], ...] = (
    list,
    _compute_softmax,
    lambda row: [max(p, 1 - p) for p in row],
)


@dataclass(frozen=True, eq=False)
class CandidateField:
    """A field with its value in each reply."""

    field: Field
    values: list[Any]
    is_percent: bool

    @cached_property
    def rank(self) -> field_names.Rank:
        rank = field_names.rank_field(self.field.names)
        if self.field.kind not in ("number", "label") and self.is_distribution:
            return field_names.Rank.IRRELEVANT if rank == field_names.Rank.IRRELEVANT else field_names.Rank.ANSWER
        return field_names.Rank.ANSWER if self.is_percent and rank == field_names.Rank.UNKNOWN else rank

    @cached_property
    def is_varying(self) -> bool:
        return any(value != self.values[0] for value in self.values)

    @cached_property
    def rows(self) -> list[list[float]]:
        """The numbers in each reply."""
        if self.field.kind == "number":
            return [[value] for value in self.values]
        return [list(value.values()) if isinstance(value, dict) else value for value in self.values]

    @cached_property
    def decimal_count(self) -> int:
        exponents = (Decimal(repr(number)).normalize().as_tuple().exponent for row in self.rows for number in row)
        counts = (-exponent if isinstance(exponent, int) else 0 for exponent in exponents)
        return min(max(0, *counts), _MAX_DECIMAL_COUNT)

    @cached_property
    def probability_scale(self) -> float:
        """The value that represents probability 1: either 1 or 100."""
        return 100.0 if self.is_percent or any(number > 1 for row in self.rows for number in row) else 1.0

    @cached_property
    def is_probability(self) -> bool:
        return all(0 <= number <= self.probability_scale for row in self.rows for number in row)

    @cached_property
    def _sum_errors(self) -> list[float]:
        """Each reply's sum minus 1, in units of the maximum rounding error."""
        step = 10.0 ** -(self.decimal_count or 2) if self.probability_scale == 1 else 10.0**-self.decimal_count / 100
        return [(sum(row) / self.probability_scale - 1) / (len(row) * step / 2 + _SUM_SLACK) for row in self.rows]

    @cached_property
    def is_distribution(self) -> bool:
        # Truncation lowers a sum by up to twice the rounding error.
        return self.is_probability and all(-2 < excess <= 1 for excess in self._sum_errors)

    @property
    def is_top_k(self) -> bool:
        """Whether the values could be the k largest probabilities, in descending order."""
        is_valid = (
            self.is_probability and (self.is_percent or self.probability_scale == 1) and max(self._sum_errors) <= 1
        )
        return is_valid and all(len(row) > 1 and row == sorted(row, reverse=True) for row in self.rows)

    @property
    def is_class_index(self) -> bool:
        """Whether the values could be class indices."""
        are_small_integers = all(value % 1 == 0 and -1 <= value <= _MAX_CLASS_INDEX for value in self.values)
        return are_small_integers and not self.is_percent and not field_names.is_number_name(self.field.name)

    @cached_property
    def is_label(self) -> bool:
        field = self.field
        if field.kind != "number":
            return field.kind == "label"
        return self.is_class_index and (field.path == (0,) or field_names.is_label_name(field.name))

    def is_input_echo(self, records: Sequence[Any]) -> bool:
        """Whether the field only repeats an input."""
        if len(records) != len(self.values):
            return False
        if isinstance(records[0], str):
            return self.values == list(records)
        if not isinstance(records[0], Mapping):
            return False
        if self.field.kind == "columns":
            return self.values == [list(record.values()) for record in records]
        if self.field.kind not in ("number", "label"):
            return not self.is_distribution and all(name in records[0] for name in self.values[0])
        # An answer such as 0 equals some input by chance, so other names need more evidence.
        allows_any_name = self.field.is_in_text or len(set(self.values)) > 2
        input_names = [name for name in records[0] if allows_any_name or name.lower() == self.field.name.lower()]
        return any(
            all(map(self._is_echoed_value, self.values, (row[name] for row in records), strict=True))
            for name in input_names
        )

    def _is_echoed_value(self, reply_value: Any, input_value: Any) -> bool:
        if self.field.kind == "number" and isinstance(input_value, float) and self.decimal_count:
            return bool(abs(reply_value - input_value) <= _ECHO_TOLERANCE_STEPS * 10.0**-self.decimal_count)
        return bool(reply_value == input_value or str(reply_value) == str(input_value))

    def is_derived_from(self, source: CandidateField) -> bool:
        """Whether these values equal those of `source` after rounding, scaling or one of `_DISPLAY_TRANSFORMS`."""
        source_rows = source.rows
        if isinstance(self.values[0], dict) and isinstance(source.values[0], dict):
            pairs = list(zip(self.values, source.values, strict=True))
            if any(displayed.keys() != exact.keys() for displayed, exact in pairs):
                return False
            source_rows = [[exact[name] for name in displayed] for displayed, exact in pairs]
        elif len(self.rows[0]) != len(source_rows[0]) and (len(self.rows[0]), len(source_rows[0])) != (2, 1):
            return False
        step = 10.0**-self.decimal_count  # a full step, since some servers truncate
        return any(
            all(
                abs(displayed - scale * exact) < step
                for row, source_row in zip(self.rows, source_rows, strict=True)
                # From the end, so that one number is matched with the second of two classes.
                for displayed, exact in zip(row[::-1], transform(source_row)[::-1], strict=False)
            )
            for scale in ((1, 100) if self.decimal_count or self.probability_scale > 1 else (1,))
            for transform in _DISPLAY_TRANSFORMS
        )

    def is_monotone_in(self, other: CandidateField) -> bool:
        """Whether two scalar fields are monotonically related, over enough distinct values."""
        if {self.field.kind, other.field.kind} != {"number"} or len(set(self.values)) < _MIN_MONOTONE_VALUE_COUNT:
            return False
        pairs = list(zip(self.values, other.values, strict=True))
        orders = ([b for _, b in sorted((sign * a, b) for a, b in pairs)] for sign in (1, -1))
        return any(order == sorted(order) for order in orders)

    def is_partitioned_by(self, label: CandidateField) -> bool:
        """Whether the labels partition this number into disjoint ranges, as thresholds would."""
        groups = defaultdict(list)
        for name, value in zip(label.values, self.values, strict=True):
            groups[name].append(value)
        ranges = sorted((min(values), max(values)) for values in groups.values())
        return all(lower[1] <= upper[0] for lower, upper in pairwise(ranges))
