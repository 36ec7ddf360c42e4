"""A target's answers as arrays, independent of the reply format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from unlogit.inputs.input import Label
from unlogit.utils.arrays import Codes, Floats, Ints, Mask
from unlogit.utils.errors import shorten_repr
from unlogit.utils.limits import MAX_CLASSES

type Shape = Literal["number", "columns", "label", "mapping", "confidence"]


@dataclass(frozen=True, slots=True)
class Confidence:
    """The predicted label with its probability."""

    label: Label
    value: float


# The answer in one reply: a number or label, a number per output, a probability per class (all, or the
# top k), or the predicted label with its probability.
type ParsedAnswer = Label | Sequence[float] | Mapping[Label, float] | Confidence


class UnusableAnswerError(Exception):
    """The answer at `row_index` cannot be used. The oracle adds the row and raises a TargetError."""

    def __init__(self, row_index: int, problem: str) -> None:
        super().__init__(problem)
        self.row_index = row_index


@dataclass(frozen=True)
class Layout:
    """The format of the target's answers, so that a recovered model can answer in the same format."""

    shape: Shape = "number"
    # The names of the classes or outputs, by column index or label index. Empty if unnamed.
    classes: tuple[Label, ...] = ()
    column_count: int = 1
    # The answers carried a percent sign.
    percent: bool = False
    # The numbers had an integer type.
    is_integer: bool = False
    # The keys of a label and its confidence.
    keys: tuple[str, str] = ("label", "confidence")


@dataclass(frozen=True, eq=False)
class Answers:
    """`values` is (rows, columns), NaN where a reply omits a class. `labels` indexes `layout.classes`."""

    values: Floats
    labels: Ints | None = None
    layout: Layout = field(default_factory=Layout)

    def __len__(self) -> int:
        return len(self.values)

    def take_rows(self, rows: Ints | Mask | slice) -> Answers:
        return Answers(self.values[rows], None if self.labels is None else self.labels[rows], self.layout)

    def to_plain_values(self) -> list[Any]:
        """Return the answers as plain Python values, for display."""
        layout, rows = self.layout, self.values.tolist()
        if layout.shape in ("number", "columns"):
            return [row[0] if layout.shape == "number" else row for row in rows]
        if self.labels is None:
            return [
                {name: value for name, value in zip(layout.classes, row, strict=True) if value == value} for row in rows
            ]
        if layout.shape == "label":
            return [layout.classes[label] for label in self.labels]
        pairs = zip(self.labels.tolist(), rows, strict=True)
        return [dict(zip(layout.keys, (layout.classes[label], row[label]), strict=True)) for label, row in pairs]

    def to_matrix(self) -> Floats:
        """Return one finite row of numbers per answer. Two rows are equal exactly if their answers are."""
        values = np.nan_to_num(self.values, nan=-1.0)
        return values if self.labels is None else np.column_stack([values, self.labels])

    @property
    def distinct_count(self) -> int:
        """The number of distinct answers."""
        return len(np.unique(self.to_matrix(), axis=0))

    @property
    def is_constant(self) -> bool:
        matrix = self.to_matrix()
        return bool((matrix == matrix[:1]).all())

    @property
    def has_hidden_classes(self) -> bool:
        """Whether the answers hold only the top k of three or more classes. One such answer bounds no weight."""
        return self.values.shape[1] > 2 and bool(np.isnan(self.values).any())


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows with their answers."""

    rows: Codes
    answers: Answers

    def __len__(self) -> int:
        return len(self.rows)

    def take_rows(self, rows: Ints | Mask | slice) -> Dataset:
        return Dataset(self.rows[rows], self.answers.take_rows(rows))

    def take_last(self, row_count: int) -> Dataset:
        return self.take_rows(slice(len(self) - row_count, None))


def build_answer_arrays(parsed_answers: Any, classes: Sequence[Label] = ()) -> Answers:
    """Build `Answers` from a numeric array or a list of `ParsedAnswer`. `classes` names unnamed columns."""
    if isinstance(parsed_answers, np.ndarray):
        return _build_from_array(parsed_answers, classes)
    first_answer = parsed_answers[0]
    shape = _get_shape(first_answer)
    for row_index, parsed_answer in enumerate(parsed_answers):
        if _get_shape(parsed_answer) != shape or (shape == "columns" and len(parsed_answer) != len(first_answer)):
            raise UnusableAnswerError(
                row_index,
                f"answered {shorten_repr(parsed_answer)}, unlike its first answer {shorten_repr(first_answer)}",
            )
    if shape in ("number", "columns"):
        return _build_from_array(np.array(parsed_answers), classes)
    if shape == "label":
        distinct_labels, label_indices = _index_labels(parsed_answers)
        return Answers(np.empty((len(label_indices), 0)), label_indices, Layout(shape, distinct_labels, 0))
    mappings = parsed_answers if shape == "mapping" else [{item.label: item.value} for item in parsed_answers]
    distinct_labels, column_indices = _index_labels([name for mapping in mappings for name in mapping])
    row_indices = np.repeat(np.arange(len(mappings)), [len(mapping) for mapping in mappings])
    numbers = np.array([value for mapping in mappings for value in mapping.values()], dtype=float)
    _require_finite(numbers[:, None], row_indices)
    values = np.full((len(mappings), len(distinct_labels)), np.nan)
    values[row_indices, column_indices] = numbers
    return Answers(
        values, column_indices if shape == "confidence" else None, Layout(shape, distinct_labels, len(distinct_labels))
    )


def _get_shape(parsed_answer: ParsedAnswer) -> Shape:
    if isinstance(parsed_answer, str | bool):
        return "label"
    if isinstance(parsed_answer, int | float):
        return "number"
    if isinstance(parsed_answer, Confidence):
        return "confidence"
    return "mapping" if isinstance(parsed_answer, Mapping) else "columns"


def _index_labels(labels: Sequence[Label]) -> tuple[tuple[Label, ...], Ints]:
    """Return the distinct labels, sorted as scikit-learn sorts classes, and each label's index among them."""
    classes = tuple(sorted(set(labels), key=lambda label: (isinstance(label, str), label)))
    _check_class_count(len(classes))
    class_indices = {label: index for index, label in enumerate(classes)}
    return classes, np.array([class_indices[label] for label in labels], dtype=int)


def _build_from_array(array: Any, classes: Sequence[Label]) -> Answers:
    if array.ndim > 2 or array.size == 0:
        raise UnusableAnswerError(0, f"answered with shape {array.shape}, not a number or flat list per row")
    values = np.asarray(array, dtype=float).reshape(len(array), -1)
    column_count = values.shape[1]
    _check_class_count(column_count)
    _require_finite(values, np.arange(len(values)))
    class_names = tuple(classes) if len(classes) == max(column_count, 2) else ()
    shape: Shape = "number" if array.ndim == 1 else "columns"
    return Answers(values, None, Layout(shape, class_names, column_count, is_integer=array.dtype.kind in "iu"))


def _check_class_count(class_count: int) -> None:
    if class_count > MAX_CLASSES:
        raise UnusableAnswerError(0, f"answered with {class_count:,} classes or outputs; the limit is {MAX_CLASSES:,}")


def _require_finite(values: Floats, row_indices: Ints) -> None:
    invalid_indices = np.flatnonzero(~np.isfinite(values).all(axis=1))
    if len(invalid_indices):
        description = "NaN" if np.isnan(values[invalid_indices[0]]).any() else "an infinite value"
        raise UnusableAnswerError(int(row_indices[invalid_indices[0]]), f"answered {description}")
