"""What a model element computes: linear scores, a link, and fixed steps after it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from xml.etree.ElementTree import Element

import numpy as np

from unlogit.answers.answers import Layout
from unlogit.importers.pmml.data_fields import DataField, parse_label
from unlogit.importers.pmml.elements import build_invalid_error, build_unsupported_error
from unlogit.importers.pmml.polynomials import Number, add_numbers, multiply_numbers, split_number
from unlogit.inputs.input import Label
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Term
from unlogit.models.links import LINKS, Link
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.models.transforms import Affine, Clip
from unlogit.utils.errors import shorten_repr
from unlogit.utils.limits import MAX_CLASSES

# By link F of two classes: the link G with 1 − F(score) = G(−score).
MIRRORED_LINKS = {"logit": "logit", "probit": "probit", "cloglog": "loglog", "loglog": "cloglog", "cauchit": "cauchit"}
_ORDINAL_LINKS = {"logit": "ordinal", "probit": "ordinal-probit"}


@dataclass(frozen=True)
class Prediction:
    link: Link
    scores: tuple[Number, ...]
    classes: tuple[Label, ...] = ()
    clip: Clip = field(default_factory=Clip)
    unit: float = 1.0
    # Applied before `clip`.
    affine: Affine = field(default_factory=Affine)
    # The terms that the document lists, in its order, including those whose weight is zero.
    listed_terms: tuple[Term, ...] = field(default=(), compare=False)

    @property
    def is_linear(self) -> bool:
        return self.link.family == "identity" and self.clip == Clip()

    def build_model(self, schema: Schema) -> Model:
        weights_by_term = [dict(split_number(score)) for score in self.scores]
        terms = [term for term in dict.fromkeys(chain(self.listed_terms, *weights_by_term)) if term]
        weights = np.array([[weights.get(term, 0.0) for term in ((), *terms)] for weights in weights_by_term])
        if not np.isfinite(weights).all():
            raise build_invalid_error("A coefficient or a constant of the model is not finite")
        column_count = len(self.scores) + (self.link.arrangement == "ordered")
        layout = Layout("columns" if column_count > 1 else "number", self.classes, column_count)
        if self.link.output_kind == "labels":
            layout = Layout("label", self.classes, 0)
        transforms = tuple(item for item in (self.affine, self.clip) if item not in (Affine(), Clip()))
        return Model(Terms(schema, terms), self.link, weights, layout, self.unit, transforms=transforms)

    def rescale_outputs(self, clip: Clip, scale: float, offset: float, subject: str) -> Prediction:
        """Return the prediction of scale × clip(output) + offset. `subject` names the source in an error."""
        limits = clip.transform_outputs(np.array([self.clip.low, self.clip.high]) * self.unit) / self.unit
        if self.link.family == "identity" and scale:
            scores = tuple(add_numbers(multiply_numbers(scale, score), offset) for score in self.scores)
            return replace(self, scores=scores, clip=Clip(*sorted((scale * limits + offset).tolist())))
        is_amount = self.link.output_kind == "numbers" and scale > 0
        if is_amount and (offset or self.link.family != "log" or self.affine != Affine()):
            affine = Affine(scale * self.affine.scale, scale * self.affine.offset + offset)
            return replace(self, affine=affine, clip=Clip(*(scale * limits + offset).tolist()))
        if offset or scale <= 0 or self.link.output_kind == "labels":
            raise build_unsupported_error(f"{subject}, which shifts or negates the output of a {self.link.name} link,")
        if self.link.family == "log":
            scores = tuple(add_numbers(score, math.log(scale)) for score in self.scores)
            return replace(self, scores=scores, clip=Clip(*(scale * limits).tolist()))
        return replace(self, clip=Clip(*limits.tolist()), unit=self.unit * scale)


def read_classes(texts: Sequence[str], target: DataField | None) -> list[Label]:
    """Return the classes that `texts` name, which must be distinct, and be the target's values if it lists any."""
    classes = [parse_label(text, target.data_type if target else "string") for text in texts]
    declared = target.list_labels() if target else ()
    if not 2 <= len(set(classes)) == len(classes) <= MAX_CLASSES or (declared and set(declared) != set(classes)):
        raise build_invalid_error(
            f"The model scores the categories {shorten_repr(classes)}, but needs between 2 and {MAX_CLASSES:,} "
            "distinct ones that match the target field's values"
        )
    return classes


def build_binary_prediction(model: Element, link_name: str, score: Number, event: Label, other: Label) -> Prediction:
    """`score` gives the probability of `event`. The prediction's single score is for the positive class."""
    reported = {item.get("value") for item in model.iterfind("Output/OutputField[@feature='probability']")}
    is_other_positive = (str(event).lower(), str(other).lower()) in (("0", "1"), ("0.0", "1.0"), ("false", "true"))
    if len(reported) == 1 and None not in reported:
        is_other_positive = str(reported.pop()).lower() == str(other).lower()
    if is_other_positive:
        return Prediction(LINKS[MIRRORED_LINKS[link_name]], (multiply_numbers(-1.0, score),), (event, other))
    return Prediction(LINKS[link_name], (score,), (other, event))


def build_softmax_prediction(model: Element, scores: dict[Label, Number], target: DataField | None) -> Prediction:
    if len(scores) == 2:
        # The class without a score is the reference. If both have one, the later one is positive.
        (other, other_score), (event, score) = sorted(scores.items(), key=lambda item: item[1] != 0.0)
        difference = add_numbers(score, multiply_numbers(-1.0, other_score))
        return build_binary_prediction(model, "logit", difference, event, other)
    classes = (target.list_labels() if target else ()) or tuple(scores)
    return Prediction(LINKS["softmax"], tuple(scores[name] for name in classes), classes)


def build_ordinal_prediction(link_name: str, scores: Sequence[Number], classes: Sequence[Label]) -> Prediction:
    """Each of `scores` gives the probability of its class or an earlier one."""
    scores = tuple(multiply_numbers(-1.0, score) for score in scores)
    if len(classes) == 2:
        return Prediction(LINKS[MIRRORED_LINKS[link_name]], scores, tuple(classes))
    if link_name not in _ORDINAL_LINKS:
        raise build_unsupported_error(f"An ordinal model with the link {link_name}")
    if len({frozenset(summand for summand in split_number(score) if summand[0]) for score in scores}) > 1:
        raise build_unsupported_error("An ordinal model whose slopes differ between its categories")
    return Prediction(LINKS[_ORDINAL_LINKS[link_name]], scores, tuple(classes))
