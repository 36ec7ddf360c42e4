"""Converting both sides' answers to one scale, to compare percentages with fractions and labels with probabilities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.inputs.input import Label
from unlogit.inputs.spelling import normalise_spelling
from unlogit.utils.arrays import Floats

# Empirical allowance for floating-point error: an answer this far below a threshold, relative to it, reaches it.
_THRESHOLD_RELATIVE_TOLERANCE = 1e-9
_PROBABILITY_UNITS = (1.0, 100.0, 1000.0)
# Two rounded probabilities sum to their unit within this fraction of it.
_COMPLEMENT_TOLERANCE = 0.02
# One side counts in another unit if its mean is that multiple of the other's, within this factor. Empirical.
_MAX_UNIT_MISMATCH_FACTOR = 3
_BINARY_CODES = ({0.0, 1.0}, {-1.0, 1.0})


@dataclass(frozen=True)
class SideScale:
    """How one side's answers become a matrix (rows, columns). Labels become one column of class indices."""

    # The normalised class names, in the order of the columns or indices. Empty if the columns are unnamed.
    classes: tuple[str, ...] = ()
    has_labels: bool = False
    # What the probabilities of two classes sum to, or 0 for other answers.
    binary_unit: float = 0.0
    keeps_last_column: bool = False
    # Whether a single column is the probability of the first of `classes`.
    is_flipped: bool = False
    # The multiplier to the comparison's unit.
    factor: float = 1.0

    def convert_answers(self, answers: Answers) -> Floats:
        names = [_normalise_label(name) for name in answers.layout.classes]
        if self.has_labels:
            return self._convert_labels(answers, names)
        values = answers.values
        if self.classes and len(names) == values.shape[1] and tuple(names) != self.classes:
            padded = np.column_stack([values, np.full(len(values), np.nan)])
            values = padded[:, [names.index(name) if name in names else -1 for name in self.classes]]
        if self.binary_unit and values.shape[1] == 2:
            values = np.where(np.isnan(values), self.binary_unit - values[:, ::-1], values)
        values = values[:, -1:] if self.keeps_last_column else values
        return (self.binary_unit - values if self.is_flipped else values) * self.factor

    def _convert_labels(self, answers: Answers, names: list[str]) -> Floats:
        label_indices = answers.labels
        if label_indices is None:
            codes, label_indices = np.unique(answers.values[:, 0], return_inverse=True)
            names = [_normalise_label(code) for code in codes.tolist()]
        class_indices = np.array([self.classes.index(name) if name in self.classes else np.nan for name in names])
        return np.asarray(class_indices[label_indices, None], dtype=float)


@dataclass(frozen=True)
class AnswerScale:
    sides: tuple[SideScale, SideScale]
    # Where a side gives labels: the value from which the other's single number means the second class. NaN if unknown.
    threshold: float = math.nan

    @property
    def compares_decisions(self) -> bool:
        return any(side.has_labels for side in self.sides)

    def convert_answers(self, side_index: int, answers: Answers, threshold_offset: float = 0.0) -> Floats:
        side = self.sides[side_index]
        values = side.convert_answers(answers)
        if side.has_labels or not self.compares_decisions:
            return values
        if values.shape[1] == 1:
            return apply_threshold(values, self.threshold + threshold_offset)
        return np.nan_to_num(values, nan=-np.inf).argmax(axis=1)[:, None].astype(float)

    def compute_gaps(self, a: Floats, b: Floats) -> Floats:
        """Return each row's largest absolute difference: 1 for two decisions, infinite if no column is shared."""
        if a.shape[1] != b.shape[1]:
            return np.full(len(a), np.inf)
        with np.errstate(invalid="ignore"):
            gaps = np.fmax.reduce(np.where(a == b, 0.0, np.abs(a - b)), axis=1)
        return np.minimum(gaps, 1.0) if self.compares_decisions else np.where(np.isnan(gaps), np.inf, gaps)


def apply_threshold(values: Floats, threshold: float) -> Floats:
    """Return 1 where a value reaches `threshold`, otherwise 0. NaN propagates."""
    limit = threshold - _THRESHOLD_RELATIVE_TOLERANCE * abs(threshold)
    return np.where(np.isnan(values + threshold), np.nan, values >= limit)


@dataclass(frozen=True, eq=False)
class _Profile:
    """What one side's answers show of their kind."""

    answers: Sequence[Answers]

    @cached_property
    def classes(self) -> tuple[str, ...]:
        names = dict.fromkeys(name for item in self.answers for name in item.layout.classes)
        if len({item.layout.classes for item in self.answers}) > 1:  # each part names only the classes that it has
            names = dict.fromkeys(sorted(names, key=lambda name: (isinstance(name, str), name)))
        return tuple(dict.fromkeys(map(_normalise_label, names)))

    @property
    def is_declared_labels(self) -> bool:
        return self.answers[0].layout.shape == "label"

    @property
    def column_count(self) -> int:
        is_named = self.answers[0].layout.shape in ("mapping", "confidence")
        return len(self.classes) if is_named else self.answers[0].values.shape[1]

    @cached_property
    def numbers(self) -> Floats:
        values = np.concatenate([item.values.ravel() for item in self.answers])
        return values[np.isfinite(values)]

    @cached_property
    def codes(self) -> list[float]:
        """The distinct answers if they are single integers, else none."""
        are_integers = self.column_count == 1 and not self.is_declared_labels and not np.any(self.numbers % 1)
        return np.unique(self.numbers).tolist() if are_integers else []

    @cached_property
    def unit(self) -> float:
        """The least unit in which all the answers could be probabilities, or 0."""
        low, high = self.numbers.min(initial=0), self.numbers.max(initial=0)
        units = _PROBABILITY_UNITS[1:] if self.answers[0].layout.percent else _PROBABILITY_UNITS
        return next((unit for unit in units if -0.05 * unit <= low and high <= 1.05 * unit), 0.0)

    def has_labels(self, other: _Profile) -> bool:
        if self.is_declared_labels or not self.codes:
            return self.is_declared_labels
        if other.is_declared_labels:
            return set(self.codes) <= set(range(-1, 1 + max(len(other.classes), 1)))
        return other.column_count > 1 or (set(self.codes) in _BINARY_CODES and not other.codes)

    def list_class_names(self, has_labels: bool) -> tuple[str, ...]:
        return tuple(map(_normalise_label, self.codes)) if has_labels and self.codes else self.classes


def infer_scale(
    answers_a: Sequence[Answers],
    answers_b: Sequence[Answers],
    threshold: float | None,
    model_units: Sequence[float] = (),
) -> AnswerScale:
    """Return the scale of side a, or of b if a gives only labels. `model_units` are those of probability models."""
    profiles = _Profile(answers_a), _Profile(answers_b)
    has_labels = [profiles[index].has_labels(profiles[1 - index]) for index in (0, 1)]
    classes = _align_classes(profiles, has_labels)
    sides = [
        SideScale(classes[index], True)
        if has_labels[index]
        else _scale_numbers(profiles, index, classes, any(has_labels))
        for index in (0, 1)
    ]
    if not any(has_labels):
        sides[1] = replace(sides[1], factor=_infer_unit_factor(sides, profiles))
    elif threshold is None and not all(has_labels):
        profile = profiles[has_labels.index(False)]
        is_probability = (
            profile.unit == 1 or profile.answers[0].layout.percent or sides[has_labels.index(False)].binary_unit
        )
        threshold = (profile.unit if is_probability else max(model_units, default=math.nan)) / 2
    return AnswerScale((sides[0], sides[1]), math.nan if threshold is None else threshold)


def _align_classes(profiles: Sequence[_Profile], has_labels: list[bool]) -> list[tuple[str, ...]]:
    """Return each side's class order: shared where the names overlap, and otherwise matched by position."""
    names = [profile.list_class_names(is_label) for profile, is_label in zip(profiles, has_labels, strict=True)]
    for index in (0, 1):  # unnamed columns stand for the codes 0, 1, ...
        if not names[index] and has_labels[1 - index]:
            names[index] = tuple(map(str, range(max(profiles[index].column_count, 2))))
    if set(names[0]) & set(names[1]) and not _are_signed_codes(names):
        # A single column is for its side's last class, so that side sets the order.
        first = min((0, 1), key=lambda index: (has_labels[index], profiles[index].column_count > 1))
        return [tuple(dict.fromkeys((*names[first], *names[1 - first])))] * 2
    if any(has_labels) and len(names[0]) != len(names[1]):
        return [() if is_label else own for own, is_label in zip(names, has_labels, strict=True)]
    return names


def _are_signed_codes(names: list[tuple[str, ...]]) -> bool:
    return sorted(names) == [("-1", "1"), ("0", "1")]


def _scale_numbers(
    profiles: Sequence[_Profile], index: int, classes: list[tuple[str, ...]], compares_decisions: bool
) -> SideScale:
    profile, side = profiles[index], SideScale(classes[index])
    if profile.column_count == 1 and len(profile.classes) == 2 == len(side.classes):
        is_flipped = bool(profile.unit) and profile.classes != side.classes
        return replace(side, binary_unit=profile.unit * is_flipped, is_flipped=is_flipped)
    values = side.convert_answers(profile.answers[0])
    if values.shape[1] != 2 or not profile.unit:
        return side
    sums = values.sum(axis=1)
    if np.any(np.abs(sums - profile.unit) > _COMPLEMENT_TOLERANCE * profile.unit):
        return side
    keeps_last_column = compares_decisions or profiles[1 - index].column_count == 1
    return replace(side, binary_unit=profile.unit, keeps_last_column=keeps_last_column)


def _infer_unit_factor(sides: Sequence[SideScale], profiles: Sequence[_Profile]) -> float:
    """Return what converts b's unit to a's, if one gives fractions and the other about 100 or 1,000 times as much."""
    means = [
        np.nanmean(side.convert_answers(profile.answers[0])) for side, profile in zip(sides, profiles, strict=True)
    ]
    if not min(means) > 0:
        return 1.0
    small, large = (0, 1) if means[0] < means[1] else (1, 0)
    for unit in _PROBABILITY_UNITS[1:]:
        is_near = abs(math.log(means[large] / means[small] / unit)) < math.log(_MAX_UNIT_MISMATCH_FACTOR)
        if is_near and profiles[small].unit == 1 and 0 < profiles[large].unit <= unit:
            return unit if large == 0 else 1 / unit
    return 1.0


def _normalise_label(label: Label) -> str:
    """True, 1, 1.0 and "1" name the same class."""
    if isinstance(label, str):
        text = normalise_spelling(label)
        return {"true": "1", "false": "0"}.get(text, text)
    return str(int(label)) if float(label).is_integer() else str(label)
