"""Trees and sums of trees as a recovery method."""

from typing import override

from unlogit.methods.interface import RecoveryMethod
from unlogit.observation.labels import are_declared_labels
from unlogit.verification.candidate import Proposals, Refutation, Solution
from unlogit.verification.context import RunContext

# A search compares whole rows, and a tree of more inputs has too many corners to test.
_MAX_INPUT_COUNT = 500
_MIN_QUERY_COUNT = 150


class TreeMethod(RecoveryMethod):
    """It leaves additive models to term discovery, which needs fewer queries for them."""

    activity = "searching for trees"
    defers_nan_error = True
    is_first_attempt = True

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        if context.design is None or context.behaviour != "steady":
            return "the dense method has not refuted the plain terms on a steady target"
        if context.has_stated_terms or context.options.kind == "noisy":
            return "the terms are stated, or the answers are stated to be noisy"
        if len(context.oracle.schema) > _MAX_INPUT_COUNT or context.oracle.get_answers().has_hidden_classes:
            return f"there are more than {_MAX_INPUT_COUNT} inputs, or the answers omit classes"
        return None if context.oracle.remaining_query_count >= _MIN_QUERY_COUNT else "too few queries are left"

    @override
    def propose_candidates(self, context: RunContext) -> Proposals[Solution | Refutation | None]:
        from unlogit.methods.trees.recovery import recover_trees  # slow to import, and seldom needed

        return recover_trees(context, self.is_first_attempt)


class NearlyAdditiveTreeMethod(TreeMethod):
    """The same search after term discovery has failed, for trees whose interactions a few rows do not show."""

    defers_nan_error = False
    is_first_attempt = False

    @override
    def get_skip_reason(self, context: RunContext) -> str | None:
        if skip_reason := super().get_skip_reason(context):
            return skip_reason
        has_labels = are_declared_labels(context.oracle.get_answers(), context.options.kind)
        if has_labels and not context.oracle.schema.categorical.all():
            return "labels are not tested for interactions, so TreeMethod has run in full"
        return None
