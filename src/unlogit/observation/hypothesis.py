"""A hypothesis is one explanation of the answers: a link, a unit and an observation model.

`enumerate_hypotheses` lists those with a common link. `output_forms.py` derives the rarer ones from them.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from unlogit.answers.answers import Answers, Layout
from unlogit.inputs.input import Label
from unlogit.models.links import LINKS, Link, build_power_link
from unlogit.models.transforms import Affine
from unlogit.observation.labels import MAX_INFERRED_LABEL_COUNT, MAX_PRESUMED_LABEL_COUNT, convert_to_labels
from unlogit.observation.quantiser import Quantiser, Rounding
from unlogit.observation.units import list_probability_units
from unlogit.utils.arrays import Floats

type Noise = Literal["output", "score"]
type OutputParameter = Literal["scale", "offset", "power"]

# Non-integer answers are read as band labels only if each occurs more often than this, on average.
_MIN_ANSWERS_PER_BAND = 6
# How far a probability may lie outside [0, 1]: several float32 roundoffs. Empirical.
_RANGE_TOLERANCE = 1e-6
# The same for noisy answers, and for their sum. Empirical.
_NOISY_RANGE_TOLERANCE = 0.5
# How far a row's probabilities may sum from 1, beyond their quantisation steps. Empirical.
_SUM_TOLERANCE = 1e-5
# The winner of two classes has a confidence of at least 0.5, less 0.01 for rounding. A lower one implies more classes.
_MIN_BINARY_CONFIDENCE = 0.49
# Integer answers are scorecard points if a linear fit leaves less than this fraction of their variance. Empirical.
_MAX_UNEXPLAINED_VARIANCE = 0.4
_NO_AFFINE = Affine()


@dataclass(frozen=True)
class Hypothesis:
    link: Link
    unit: float = 1.0
    rounding: Rounding = "nearest"
    # The target may compute in float32, whatever the precision of its replies.
    is_float32: bool = False
    noise: Noise | None = None
    # For ordered links on named classes: the classes from lowest to highest.
    order: tuple[Label, ...] = ()
    # Whether a floor or ceiling that the quantiser suspects is assumed to exist.
    is_clipped: bool = True
    # Applied to the link's output, before any floor or ceiling.
    affine: Affine = _NO_AFFINE
    # The parameters of `affine` and `link` that are estimated from the answers, and so add to the weights' bounds.
    free_parameters: tuple[OutputParameter, ...] = ()
    # How far `affine` may misplace an answer, while its free parameters are not fitted with the weights.
    affine_error: float = 0.0

    @property
    def transforms(self) -> tuple[Affine, ...]:
        return () if self.affine == _NO_AFFINE else (self.affine,)

    def get_free_values(self) -> Floats:
        values = {"scale": self.affine.scale, "offset": self.affine.offset, "power": self.link.power}
        return np.array([values[name] for name in self.free_parameters], dtype=float)

    def replace_free_values(self, values: Floats) -> Hypothesis:
        changes: dict[str, float] = dict(zip(self.free_parameters, values.tolist(), strict=True))
        link = build_power_link(self.link.name, changes.pop("power")) if "power" in changes else self.link
        return replace(self, link=link, affine=replace(self.affine, **changes))

    def compute_outputs(self, scores: Floats) -> Floats:
        """Return the outputs before any floor or ceiling, and before the unit is applied."""
        return self.affine.transform_outputs(self.link.compute_outputs(scores))

    def interpret_answers(self, answers: Answers) -> Answers:
        """Return `answers` with numbers converted to labels if the link outputs labels, and classes in `order`."""
        if self.link.output_kind == "labels":
            answers = convert_to_labels(answers)
        if not self.order:
            return answers
        permutation = np.array([answers.layout.classes.index(name) for name in self.order])
        layout = replace(answers.layout, classes=self.order)
        if answers.labels is None:
            return Answers(answers.values[:, permutation], None, layout)
        return Answers(answers.values, np.argsort(permutation)[answers.labels], layout)

    def count_scores(self, layout: Layout) -> int:
        """Return the number of linear scores, given the `layout` of the interpreted answers."""
        output_count = len(layout.classes) if self.link.output_kind == "labels" else layout.column_count
        if self.link.arrangement == "ordered":
            return output_count - 1
        return 1 if self.is_binary else output_count

    @property
    def is_binary(self) -> bool:
        link = self.link
        return link.arrangement == "each" and link.output_kind != "numbers" and link.family != "ovr-unnormalised"


def enumerate_hypotheses(
    answers: Answers, quantiser: Quantiser, design: Floats, is_noisy: bool = False
) -> list[Hypothesis]:
    """List the hypotheses that could produce `answers`, the most common first. `design` is the design matrix."""
    if answers.layout.shape == "label":
        return list_label_hypotheses(answers, design)
    hypotheses = [
        Hypothesis(link, unit, rounding, quantiser.is_float32, noise, _infer_class_order(link, answers, design))
        for link, unit in _list_links_and_units(answers, quantiser, is_noisy)
        for rounding in _list_roundings(quantiser, is_noisy)
        for noise in _list_noise_kinds(link, is_noisy)
    ]
    hypotheses.sort(key=lambda hypothesis: hypothesis.rounding == "up")  # rarer than any link
    distinct_count, are_integers = len(quantiser.values), bool(np.all(quantiser.values % 1 == 0))
    if (
        answers.layout.shape == "confidence"
        and not is_noisy
        and (answers.layout.column_count > 2 or quantiser.values[0] < _MIN_BINARY_CONFIDENCE)
    ):
        # A class that never wins can distort the confidences.
        return hypotheses + list_label_hypotheses(answers, design)[-1:]
    if is_noisy or answers.values.shape[1] > 1 or not quantiser.is_coarse or answers.labels is not None:
        return hypotheses
    answers_per_label = 1 if are_integers or distinct_count <= 2 else _MIN_ANSWERS_PER_BAND
    if distinct_count > MAX_INFERRED_LABEL_COUNT or distinct_count * answers_per_label >= len(answers):
        return hypotheses
    label_hypotheses = list_label_hypotheses(convert_to_labels(answers), design)
    if not are_integers or _are_scorecard_points(answers, quantiser, design):
        # Argmax would mimic a scorecard, and prevent the discovery of its terms.
        label_hypotheses = label_hypotheses[:1]
    # Bands subsume every other hypothesis here, so if they are preferred, their refutation is final.
    prefers_labels = (
        distinct_count <= MAX_PRESUMED_LABEL_COUNT if are_integers else distinct_count == 2 and len(answers) > 16
    )
    return label_hypotheses if prefers_labels else hypotheses + label_hypotheses


def list_label_hypotheses(answers: Answers, design: Floats) -> list[Hypothesis]:
    if len(answers.layout.classes) <= 2:
        return [Hypothesis(LINKS["threshold"])]
    return [
        Hypothesis(LINKS["bands"], order=_infer_class_order(LINKS["bands"], answers, design)),
        Hypothesis(LINKS["argmax"]),
    ]


def _are_scorecard_points(answers: Answers, quantiser: Quantiser, design: Floats) -> bool:
    """Scorecard totals are unevenly spaced or mostly linear in `design`. Codes of unordered classes are neither."""
    gaps = np.diff(quantiser.values)
    if len(gaps) > 2 and np.ptp(gaps) > 0 and gaps.mean() > 3:
        return True
    max_row_count = 300 + 4 * design.shape[1]
    values, design = answers.values[:max_row_count, 0], design[:max_row_count]
    degrees_of_freedom = len(values) - design.shape[1]
    if degrees_of_freedom < 10 or len(quantiser.values) <= MAX_PRESUMED_LABEL_COUNT:
        return False
    gram = design.T @ design + 1e-9 * np.eye(design.shape[1])
    residuals = values - design @ np.linalg.solve(gram, values @ design)
    return bool(residuals @ residuals / degrees_of_freedom < _MAX_UNEXPLAINED_VARIANCE * values.var())


def _list_roundings(quantiser: Quantiser, is_noisy: bool) -> list[Rounding]:
    if is_noisy or not quantiser.is_coarse:
        return ["nearest"]
    return ["nearest", "down", "up", "toward zero"] if quantiser.values[0] < 0 else ["nearest", "down", "up"]


def _list_noise_kinds(link: Link, is_noisy: bool) -> list[Noise | None]:
    if not is_noisy:
        return [None]
    return ["output"] if link.family in ("identity", "ovr") or link.arrangement == "ordered" else ["output", "score"]


def _list_links_and_units(answers: Answers, quantiser: Quantiser, is_noisy: bool) -> list[tuple[Link, float]]:
    """List (link, unit): fractions, then plain numbers, then unmarked percentages or scores out of 1,000."""
    layout, minimum, maximum = answers.layout, quantiser.values[0], quantiser.values[-1]
    tolerance = _NOISY_RANGE_TOLERANCE if is_noisy else _RANGE_TOLERANCE
    pairs: list[tuple[Link, float]] = []
    for unit in list_probability_units(layout, float(maximum)):
        in_range = minimum >= -tolerance * unit and maximum <= (1 + tolerance) * unit
        sums_to_one = in_range and _can_sum_to_one(answers.values, quantiser, unit, tolerance)
        for link in (link for link in LINKS.values() if not link.base_family):
            if link.output_kind == "numbers":
                is_sign_valid = link.family == "identity" or minimum >= 0 or (is_noisy and maximum > 0)
                is_compatible = (
                    unit == 1 and is_sign_valid and layout.shape != "confidence" and not np.isnan(answers.values).any()
                )
            else:
                is_compatible = (
                    in_range and link.output_kind == "probabilities" and _is_link_compatible(link, answers, sums_to_one)
                )
            if is_compatible:
                pairs.append((link, unit))
    if layout.column_count > 1:  # columns that sum to 100 are percentages
        pairs.sort(key=lambda pair: pair[0].output_kind == "numbers" or pair[0].family == "ovr-unnormalised")
    return pairs


def _is_link_compatible(link: Link, answers: Answers, sums_to_one: bool) -> bool:
    column_count = answers.values.shape[1]
    if link.family == "ovr-unnormalised":
        return column_count > 1 and answers.labels is None
    if link.arrangement == "ordered" and np.isnan(answers.values).any():
        return False
    return sums_to_one and (column_count > 2) == (link.arrangement != "each")


def _can_sum_to_one(values: Floats, quantiser: Quantiser, unit: float, tolerance: float) -> bool:
    """Whether each row's probabilities could sum to 1. A row with a hidden or zeroed class may sum to less."""
    if values.shape[1] == 1:
        return True
    if np.nanmax(values) <= unit / 100:
        return False
    values = values[:: 1 + len(values) // 2000]
    has_hidden_class = np.isnan(values).any(axis=1)
    low, high = quantiser.compute_cells(values, "nearest")
    allowed_error = np.nansum(quantiser.get_steps(values), axis=1) + max(tolerance, _SUM_TOLERANCE) * unit
    is_below_one = (np.nansum(high, axis=1) < unit - allowed_error) & ~has_hidden_class & ~(values == 0).any(axis=1)
    return not (is_below_one | (np.nansum(np.maximum(low, 0), axis=1) > unit + allowed_error)).any()


def _infer_class_order(link: Link, answers: Answers, design: Floats) -> tuple[Label, ...]:
    """Order named classes by their mean along the direction that best separates them."""
    classes = answers.layout.classes
    if link.arrangement != "ordered" or answers.layout.shape not in ("label", "mapping"):
        return ()
    if not any(isinstance(name, str) for name in classes):
        return ()
    memberships = answers.values if answers.labels is None else np.eye(len(classes))[answers.labels]
    totals = np.maximum(memberships.sum(axis=0), 1e-12)
    standardised = (memberships - memberships.mean(axis=0)) / np.sqrt(totals)
    explained = design @ np.linalg.lstsq(design, standardised, rcond=None)[0]
    class_means = memberships.T @ np.linalg.svd(explained, full_matrices=False)[0][:, 0] / totals
    order = np.argsort(class_means)
    return tuple(classes[index] for index in (order if order[0] < order[-1] else order[::-1]))
