"""Whether answers are class labels. Every method calls these tests, with the strictness that its decision needs."""

from dataclasses import replace

import numpy as np

from unlogit.answers.answers import Answers, Layout
from unlogit.utils.arrays import Floats

# Up to this many distinct integers have too few thresholds to identify a scale, so they are read as labels first.
MAX_PRESUMED_LABEL_COUNT = 5
# More distinct numbers than this are read as scorecard points, and as labels only if every other hypothesis fails.
MAX_INFERRED_LABEL_COUNT = 12
# That last attempt takes at most this many classes, with at least this many answers each on average. Empirical.
_MAX_LABEL_COUNT, _MIN_ANSWERS_PER_LABEL = 64, 3
_CLASS_CODES = (-1, 0, 1, 2)
# Where rounding explains the answers too, only multiples of this within this range are read as points.
_MIN_POINT_STEP, _MAX_POINT_RANGE = 0.5, 1000


def are_declared_labels(answers: Answers, answer_kind: str | None) -> bool:
    """Whether the replies or the user's `answer_kind` say that the answers are labels."""
    return answer_kind == "labels" or answers.layout.shape == "label"


def are_class_codes(answers: Answers) -> bool:
    """Whether the answers are numbers that can hardly be anything but the codes of classes."""
    layout, values = answers.layout, np.unique(answers.values)
    has_named_classes = layout.shape == "number" and layout.is_integer and bool(layout.classes)
    is_single_column = answers.values.shape[1] == 1
    return has_named_classes or (is_single_column and len(values) <= 3 and bool(np.isin(values, _CLASS_CODES).all()))


def are_few_integers(answers: Answers, max_count: int = MAX_INFERRED_LABEL_COUNT) -> bool:
    """Whether each answer is one of at most `max_count` integers, which may be labels or points."""
    return answers.layout.is_integer and answers.values.shape[1] == 1 and len(np.unique(answers.values)) <= max_count


def are_presumed_labels(answers: Answers) -> bool:
    return are_declared_labels(answers, None) or are_few_integers(answers, MAX_PRESUMED_LABEL_COUNT)


def may_be_many_labels(answers: Answers) -> bool:
    """Whether the answers are more than three integers that repeat as the codes of classes would."""
    max_count = min(len(answers) // _MIN_ANSWERS_PER_LABEL, _MAX_LABEL_COUNT)
    return are_few_integers(answers, max_count) and not are_few_integers(answers, 3)


def are_point_sized(values: Floats) -> bool:
    return bool(not np.any(values % _MIN_POINT_STEP) and np.ptp(values) <= _MAX_POINT_RANGE)


def may_be_point_totals(answers: Answers) -> bool:
    """Whether the answers are a few repeated numbers that a points card could add up to."""
    if answers.labels is not None or answers.values.shape[1] != 1:
        return False
    if are_class_codes(answers) and (answers.layout.classes or answers.values.max() < 2):  # two criteria give 0, 1 or 2
        return False
    return 2 <= len(np.unique(answers.values)) <= min(MAX_INFERRED_LABEL_COUNT, len(answers) / _MIN_ANSWERS_PER_LABEL)


def has_pure_leaves(answers: Answers) -> bool:
    """Whether the answers span exactly 0 to 1, as a classification tree's do and a link's never do."""
    return answers.labels is None and answers.values.min() == 0 and answers.values.max() == 1


def convert_to_labels(answers: Answers) -> Answers:
    if answers.labels is not None:
        return answers
    values, labels = np.unique(answers.values[:, 0], return_inverse=True)
    classes = tuple((values.astype(int) if answers.layout.is_integer else values).tolist())
    return Answers(np.empty((len(labels), 0)), labels, replace(answers.layout, classes=classes, column_count=0))


def extract_top_labels(answers: Answers) -> Answers:
    """Return each answer's most probable class as a label. Classes that never come first are dropped."""
    if answers.values.shape[1] <= 1 and answers.layout.shape not in ("mapping", "confidence"):
        return convert_to_labels(answers)
    class_indices, labels = np.unique(np.nanargmax(answers.values, axis=1), return_inverse=True)
    classes = answers.layout.classes or range(answers.values.shape[1])
    layout = Layout("label", tuple(classes[index] for index in class_indices.tolist()), 0)
    return Answers(np.empty((len(labels), 0)), labels, layout)
