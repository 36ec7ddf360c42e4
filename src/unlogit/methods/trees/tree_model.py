"""A single tree as a model: one term for each leaf, whose weight is the leaf's answer."""

from dataclasses import replace

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.methods.trees.boxes import build_path_term
from unlogit.methods.trees.single_tree import TreeSearch
from unlogit.models.links import LINKS, PROBABILITY_LINK
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.observation.decoded_answers import DecodedAnswers
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.labels import are_class_codes, are_declared_labels
from unlogit.observation.options import Options
from unlogit.observation.quantiser import infer_quantiser
from unlogit.observation.scalar_answers import infer_scalar_unit
from unlogit.utils.arrays import Floats, Ints

# Probabilities of all classes sum to their unit within this fraction: two decimals' rounding of several.
_SUM_TOLERANCE = 0.03


def decode_leaf_answers(answers: Answers, options: Options) -> DecodedAnswers:
    """A leaf's answer is taken as it is given, since a rounded tree is a tree too."""
    is_labels = are_declared_labels(answers, options.kind) or (answers.layout.is_integer and are_class_codes(answers))
    unit = None if is_labels else infer_scalar_unit(answers)
    if is_labels:
        hypothesis = Hypothesis(LINKS["threshold" if answers.distinct_count <= 2 else "argmax"])
    elif unit and (answers.values.shape[1] == 1 or np.allclose(answers.values.sum(axis=1), unit, _SUM_TOLERANCE)):
        hypothesis = Hypothesis(PROBABILITY_LINK, unit)
    else:
        hypothesis = Hypothesis(LINKS["identity"])
    quantiser = infer_quantiser(answers.values, False, 0.0)
    quantiser = replace(quantiser, has_floor=False, has_ceiling=False)
    return DecodedAnswers(hypothesis, hypothesis.interpret_answers(answers), quantiser)


def convert_to_leaf_scores(decoded: DecodedAnswers, indices: Ints) -> Floats:
    """Return scores, shape (indices, scores), that give those answers under `decode_leaf_answers`' link."""
    hypothesis, answers = decoded.hypothesis, decoded.answers.take_rows(indices)
    if answers.labels is not None and hypothesis.link.output_kind == "labels":
        is_class = answers.labels[:, None] == np.arange(max(2, len(answers.layout.classes)))
        return 2.0 * is_class[:, 1:] - 1 if hypothesis.link.arrangement == "each" else 1.0 * is_class
    scores = answers.values / hypothesis.unit
    return scores[:, 1:] if hypothesis.link is PROBABILITY_LINK and scores.shape[1] == 2 else scores


def build_tree_model(search: TreeSearch, decoded: DecodedAnswers) -> Model:
    hypothesis, answers = decoded.hypothesis, decoded.answers
    weights = convert_to_leaf_scores(decoded, np.array([leaf.row_indices[0] for leaf in search.leaves])).T
    terms = [
        build_path_term([(search.conditions[index], is_met) for index, is_met in leaf.path], search.schema)
        for leaf in search.leaves
    ]
    if terms == [()]:
        return Model(Terms(search.schema, []), hypothesis.link, weights, answers.layout, hypothesis.unit)
    weights = np.column_stack([np.zeros(len(weights)), weights])
    return Model(Terms(search.schema, terms), hypothesis.link, weights, answers.layout, hypothesis.unit)
