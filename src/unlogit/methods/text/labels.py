"""Text classifiers that return only a label."""

from dataclasses import replace

import numpy as np

from unlogit.answers.answers import Answers
from unlogit.inputs.batch import Batch, TextBatch
from unlogit.inputs.text import Weighting
from unlogit.methods.surrogate.training import SurrogateTask, train_surrogate
from unlogit.methods.text.notes import describe_vocabulary
from unlogit.methods.text.query_log import TextQueryLog
from unlogit.methods.text.text_generator import sample_word_lists
from unlogit.models.links import LINKS
from unlogit.models.model import Model
from unlogit.observation.labels import are_class_codes, are_declared_labels, are_few_integers
from unlogit.observation.options import Options
from unlogit.utils.arrays import Floats, Sparse
from unlogit.verification.candidate import Caveat, Proposals, Refutation, Solution
from unlogit.verification.context import RunContext

_TEXTS_PER_WORD = 20
_MAX_DRAWS_PER_TEXT = 12
_SURROGATE_REASON = "Labels do not show how the target weighs and normalises a text."


def has_label_answers(answers: Answers, options: Options) -> bool:
    if are_declared_labels(answers, options.kind) or answers.has_hidden_classes:
        return True
    return options.kind is None and (are_few_integers(answers) or are_class_codes(answers))


def train_text_surrogate(query_log: TextQueryLog, context: RunContext) -> Proposals[Solution | Refutation]:
    """Train a surrogate with unit IDF. The weights absorb the IDF, except in the norm, which scales the intercept."""
    schema, rng = query_log.oracle.schema, context.rng
    weighting = Weighting("count", 2, np.ones(len(schema)))

    def sample_texts(text_count: int) -> Batch:
        word_lists = sample_word_lists(schema.names, text_count, rng, _MAX_DRAWS_PER_TEXT)
        return TextBatch(schema, list(dict.fromkeys(query_log.generator.join_adjacent(words) for words in word_lists)))

    def compute_features(batch: Batch) -> Sparse:
        return weighting(schema.splitter.count_terms(batch.to_records(schema), schema.input_indices))

    def build_model(weights: Floats) -> Model:
        return Model(query_log.terms, LINKS["argmax"], weights, weighting=weighting)

    task = SurrogateTask(sample_texts, compute_features, build_model, _TEXTS_PER_WORD * len(schema), _SURROGATE_REASON)
    outcome = yield from train_surrogate(context, task)
    if isinstance(outcome, Refutation):
        return outcome
    return replace(outcome, caveats=(*outcome.caveats, Caveat(describe_vocabulary(query_log))))
