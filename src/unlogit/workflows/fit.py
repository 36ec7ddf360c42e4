"""`fit`: the same solvers on answers that were already recorded."""

from dataclasses import replace
from typing import Any

import numpy as np

from unlogit.answers.answers import Dataset, UnusableAnswerError
from unlogit.answers.reply_parser import ReplyParser, convert_to_replies
from unlogit.answers.transcript import Exchange
from unlogit.inputs.batch import DenseBatch
from unlogit.inputs.schema import Schema, infer_schema
from unlogit.methods.registry import METHODS
from unlogit.models.terms import Terms
from unlogit.observation.options import Options
from unlogit.oracle.oracle import Oracle
from unlogit.results.result import Result, Settings, Verdict
from unlogit.solvers.design import Design
from unlogit.solvers.estimate import Estimate
from unlogit.solvers.hypothesis_set import HypothesisSet
from unlogit.utils.errors import InputError
from unlogit.utils.limits import MAX_LOG_CELLS
from unlogit.verification.agreement import is_high_dimensional
from unlogit.verification.context import RunContext
from unlogit.workflows.arguments import filter_explicit_options, parse_optional_terms
from unlogit.workflows.driver import run_recovery
from unlogit.workflows.recorded.diagnosis import LogDiagnosis
from unlogit.workflows.recorded.method import RecordedMethod
from unlogit.workflows.recorded.row_subset import MAX_SUBSET_CELLS, select_sufficient_rows

# Recorded rows are solved as one dense system, whose time grows with the cube of the inputs.
_MAX_FITTED_INPUTS = 1_500
# A subset of the rows is tried first if levels multiply the columns this much. It can have up to this many columns.
_MIN_COLUMNS_PER_INPUT, _MAX_SUBSET_COLUMNS = 4, 3_000


def fit(
    rows: Any,
    answers: Any,
    tolerance: float = 1e-3,
    *,
    family: str | None = None,
    answer_kind: str | None = None,
    terms: str | None = None,
    answer: str | None = None,
) -> Result:
    """Recover a model from recorded rows and their answers. It makes no query.

    The rows and the answers count at the precision that they show, unless the answers prove an input exact. The options
    are those of `recover`.
    """
    return fit_log(rows, answers, tolerance, family=family, answer_kind=answer_kind, terms=terms, answer=answer)[0]


def fit_log(
    rows: Any,
    answers: Any,
    tolerance: float = 1e-3,
    *,
    family: str | None = None,
    answer_kind: str | None = None,
    terms: str | Terms | None = None,
    answer: str | None = None,
) -> tuple[Result, LogDiagnosis]:
    """Return the result of `fit`, and the diagnosis that explains a mismatch."""
    options = Options(tolerance, family, answer_kind)
    schema = infer_schema(rows)
    if schema.examples is None:
        raise InputError("fit takes the recorded rows themselves, not a schema. Pass the rows.")
    model_terms = _build_terms(schema, terms)
    codes = schema.examples if isinstance(schema.examples, np.ndarray) else schema.examples.toarray()
    exchange = Exchange("recorded", DenseBatch(codes), convert_to_replies(answers))
    answer_count = len(exchange.replies) if getattr(exchange.replies, "ndim", 1) else 0
    if answer_count != len(codes):
        raise InputError(f"There are {len(codes):,} rows and {answer_count:,} answers. Give one answer for each row.")
    parser = ReplyParser(schema, answer)
    try:
        oracle = Oracle.from_log(schema, exchange, parser.parse_exchanges([exchange]))
    except UnusableAnswerError as error:
        raise InputError(
            f"In row {error.row_index + 1} the model {error}. Correct that row, or leave it out."
        ) from None
    result, diagnosis = _fit_rows(oracle, model_terms, options, terms is not None)
    notes = result.notes
    if result.misfit is not None:
        has_diagnosis = diagnosis.noise_refutation or diagnosis.context.behaviour == "changed"
        notes = (*(() if has_diagnosis else notes), *diagnosis.list_advice(result.model))
    settings = Settings(
        "recorded answers",
        None,
        float(tolerance),
        0,
        filter_explicit_options(
            family=family, answer_kind=answer_kind, terms=terms if isinstance(terms, str) else None, answer=answer
        ),
    )
    return replace(result, notes=(*notes, *parser.notes), settings=settings, transcript=oracle.transcript), diagnosis


def refit_result(result: Result) -> Estimate | None:
    """Fit the result's terms and link to its whole transcript. None if they are refuted, or too many to fit."""
    model, exchanges = result.model, result.transcript.answered
    if is_high_dimensional(model) or result.queries * len(model.terms) > MAX_LOG_CELLS:
        return None
    codes = np.vstack([exchange.batch.to_codes() for exchange in exchanges])
    answer_kind = result.settings.options.get("answer_kind")
    options = Options(family=model.family.family, answer_kind=None if answer_kind is None else str(answer_kind))
    hypothesis_set = HypothesisSet(
        Design.from_terms(model.terms).drop_collinear_columns(codes), options, result.noise is not None
    )
    return hypothesis_set.fit_best_hypothesis(Dataset(codes, result.parse_answers(exchanges)), force_comparison=True)


def _fit_rows(oracle: Oracle, terms: Terms, options: Options, has_stated_terms: bool) -> tuple[Result, LogDiagnosis]:
    """Fit a subset of a large log if that recovers the model, and otherwise all rows, if they are within the limit."""

    def run_methods(rows: Oracle) -> tuple[Result, LogDiagnosis]:
        context = RunContext(rows, options, np.random.default_rng(0), terms, has_stated_terms, is_recorded=True)
        diagnosis = LogDiagnosis(context)
        return run_recovery(context, [RecordedMethod(method, diagnosis) for method in METHODS]), diagnosis

    dataset, column_count = oracle.get_dataset(), _count_columns(terms)
    is_within_limit = len(dataset) * column_count <= MAX_LOG_CELLS
    has_many_levels = column_count > _MIN_COLUMNS_PER_INPUT * len(terms.schema)
    tries_subset = len(dataset) * column_count > MAX_SUBSET_CELLS and (has_many_levels or not is_within_limit)
    if tries_subset and (indices := select_sufficient_rows(dataset, terms, options)) is not None:
        subset, replies = dataset.take_rows(indices), oracle.transcript.exchanges[0].replies
        replies = replies[indices] if isinstance(replies, np.ndarray) else [replies[index] for index in indices]
        exchange = Exchange("recorded", DenseBatch(subset.rows), replies)
        result, diagnosis = run_methods(Oracle.from_log(terms.schema, exchange, subset.answers))
        if result.verdict is Verdict.RECOVERED or (not is_within_limit and result.misfit is None):
            note = (
                f"The coefficients, bounds and check come from {len(indices):,} of the {len(dataset):,} rows. "
                "The other rows were tested, and fit the same model."
            )
            return replace(result, notes=(*result.notes, note)), diagnosis
    if not is_within_limit:
        raise InputError(
            f"No noise-free model was found that fits all {len(dataset):,} rows. Noise and contradictions are examined "
            f"only up to the limit of {MAX_LOG_CELLS:,} cells, and this log has {column_count:,} columns with one for "
            f"each level. Give at most {MAX_LOG_CELLS // column_count:,} rows."
        )
    return run_methods(oracle)


def _count_columns(terms: Terms) -> int:
    """Each level of a category is a column of the matrix, the reference level too."""
    return max(len(terms.schema), len(terms) + int(terms.schema.categorical.sum()))


def _build_terms(schema: Schema, stated_terms: str | Terms | None) -> Terms:
    """Return the terms to fit, unless even a subset of the rows would exceed the limits."""
    if schema.container == "text":
        raise InputError(
            "fit cannot use recorded texts. Use recover, with these texts as the examples; or give the "
            "vectoriser's matrix as the rows."
        )
    terms = parse_optional_terms(stated_terms, schema) or Terms.from_schema(schema)
    row_count, column_count = schema.examples.shape[0], _count_columns(terms)
    stored_column_count = len(schema) if column_count <= _MAX_SUBSET_COLUMNS else column_count
    if len(schema) > _MAX_FITTED_INPUTS or row_count * stored_column_count > MAX_LOG_CELLS:
        raise InputError(
            f"The log exceeds the limit of {_MAX_FITTED_INPUTS:,} inputs or of {MAX_LOG_CELLS:,} cells: it has "
            f"{row_count:,} rows of {len(schema):,} inputs, which make {column_count:,} columns with one for each "
            "level. Give fewer, or use recover, which handles more inputs."
        )
    return terms
