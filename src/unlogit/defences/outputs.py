"""The output of a predict function as a matrix that a defence can transform and return in the original shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unlogit.answers.answers import Answers, UnusableAnswerError, build_answer_arrays
from unlogit.answers.reply_parser import convert_to_replies
from unlogit.inputs.input import Label
from unlogit.models.links import expand_binary_probabilities
from unlogit.utils.arrays import Floats
from unlogit.utils.errors import InputError, shorten_repr

type Predict = Callable[[Any], Any]

# Empirical: float32 round-off can put a probability about this far outside [0, 1].
_PROBABILITY_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class Predictions:
    answers: Answers

    @classmethod
    def from_output(cls, output: Any) -> Predictions:
        replies = convert_to_replies(output)
        try:
            answers = build_answer_arrays(replies)
        except UnusableAnswerError, TypeError, ValueError:
            answers = None
        if answers is None or answers.labels is not None or np.isnan(answers.values).any():
            raise InputError(
                f"This defence changes numbers, but the model answered {shorten_repr(output, 80)}. Wrap a function "
                "that returns a number, a list of numbers or every class's probability for each row."
            )
        return cls(answers)

    @property
    def values(self) -> Floats:
        return self.answers.values

    def get_class_probabilities(self) -> Floats:
        """Return shape (rows, classes). A single probability is expanded to two columns."""
        values = self.values
        if values.min() < -_PROBABILITY_TOLERANCE or values.max() > 1 + _PROBABILITY_TOLERANCE:
            worst_value = values.flat[np.abs(values - 0.5).argmax()]
            raise InputError(
                f"This defence needs probabilities, but the model answered {worst_value:g}. "
                "Give it fractions between 0 and 1, or use rounding, noise or bands with a range."
            )
        return np.clip(expand_binary_probabilities(values), 0, 1)

    def predict_labels(self, classes: Sequence[Label] = (), threshold: float | None = None) -> list[Label]:
        """Return each row's most probable class, named by the answers' keys, else `classes`, else its index.

        With a `threshold`, the class is the second of two where the last number reaches it.
        """
        if threshold is None:
            probabilities = self.get_class_probabilities()
            class_count, class_indices = probabilities.shape[1], probabilities.argmax(axis=1)
        elif self.values.shape[1] <= 2:
            class_count, class_indices = 2, (self.values[:, -1] >= threshold).astype(int)
        else:
            raise InputError(
                f"threshold needs one number or two classes per row, but the model answered {self.values.shape[1]}. "
                "Leave it out to return the most probable class."
            )
        class_labels = next(
            labels
            for labels in (
                self.answers.layout.classes,
                np.asarray(classes, object).tolist(),
                range(class_count),
            )
            if len(labels) == class_count
        )
        return [class_labels[index] for index in class_indices]

    def restore_shape(self, values: Floats) -> Any:
        layout = self.answers.layout
        if layout.shape == "mapping":
            return [dict(zip(layout.classes, row, strict=True)) for row in values.tolist()]
        return values[:, -1] if layout.shape == "number" else values[:, -layout.column_count :]


def wrap_predict(predict: Predict, transform: Callable[[Any, Predictions], Floats]) -> Predict:
    """Return `predict` with its values replaced by `transform(rows, predictions)`."""

    def predict_defended(rows: Any) -> Any:
        predictions = Predictions.from_output(predict(rows))
        return predictions.restore_shape(transform(rows, predictions))

    return predict_defended


def require_parameter(is_valid: bool, name: str, value: object, expected: str) -> None:
    if not is_valid:
        raise InputError(f"{name} must be {expected}, got {value!r}.")
