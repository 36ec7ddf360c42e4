"""Printing results, comparisons and audits to the terminal."""

from unlogit.cli.terminal import print_paragraphs, print_table
from unlogit.models.description import has_short_equation, is_flexible
from unlogit.models.equation import equation
from unlogit.results.answer_format import format_decimal, format_exact_value
from unlogit.results.audit import Audit
from unlogit.results.comparison import Comparison, build_term_table
from unlogit.results.exposure import Exposure
from unlogit.results.result import Result
from unlogit.results.row_display import MODEL_LABELS, list_given_rows, list_test_rows
from unlogit.utils.display import format_name_list
from unlogit.utils.errors import shorten_repr

_MAX_WEIGHT_COUNT, _MAX_FLEXIBLE_WEIGHT_COUNT = 120, 20
_MAX_COUNTEREXAMPLE_COUNT = 3


def print_outcome(outcome: Result | Audit | Comparison | Exposure) -> None:
    if isinstance(outcome, Result):
        _print_result(outcome)
        return
    print_paragraphs(outcome.sentence())
    if isinstance(outcome, Comparison):
        _print_differences(outcome)
    elif (table := outcome.build_table()).cells:
        print_table(table)
    if isinstance(outcome, Audit):
        print_paragraphs(outcome.recommendation)
    print_paragraphs(*(f"Note: {note}" for note in outcome.notes))


def _print_result(result: Result) -> None:
    model = result.model
    table = result.build_table(max_count := _MAX_FLEXIBLE_WEIGHT_COUNT if is_flexible(model) else _MAX_WEIGHT_COUNT)
    print_paragraphs(result.sentence())
    print_table(table)
    if len(table.cells) == max_count:
        print_paragraphs(f"These are the {max_count} largest effects. --json prints them all.")
    if not model.terms.is_linear_in_inputs and model.schema.container != "text" and has_short_equation(model):
        print_paragraphs(equation(model), "")
    phases = ", ".join(f"{count:,} {phase}" for phase, count in result.queries_by_phase.items())
    print_paragraphs(f"Verdict: {result.verdict}", f"Link:    {model.link}", f"Answers: {result.answers}")
    print_paragraphs(f"Queries: {result.queries:,} ({phases})")
    if result.bounds is not None:
        print_paragraphs(f"Bounds:  {result.bounds.sentence()}")
    if shares := result.agreement.describe_shares():
        print_paragraphs(f"Agrees:  on {shares}")
    if result.check is not None and result.check.uniform_row_count:
        percent = format_decimal(100 * result.check.rules_out, 2)
        print_paragraphs(f"Check:   could miss a special rule that affects under about {percent}% of random rows")
    if result.open:
        print_paragraphs(f"Open:    {format_name_list(result.open)} (bounds wider than the tolerance)")
    if (misfit := result.misfit) is not None:
        rows = zip(
            misfit.rows.to_records(model.schema)[:_MAX_COUNTEREXAMPLE_COUNT],
            misfit.answered,
            misfit.predicted,
            strict=False,
        )
        for row, answer, prediction in rows:
            print_paragraphs(
                f"Counterexample: {shorten_repr(row, 400)}",
                f"  the target returns {format_exact_value(answer)}; the copy returns {format_exact_value(prediction)}",
            )
    print_paragraphs(*(f"Note: {note}" for note in result.notes))


def _print_differences(comparison: Comparison) -> None:
    print_paragraphs(*(f"{label}: {name}" for label, name in zip(MODEL_LABELS, comparison.names, strict=True)))
    if terms := comparison.terms[:_MAX_WEIGHT_COUNT]:
        print_table(build_term_table(terms))
        print_paragraphs(
            *(f"{term.term} may just follow from {term.follows_from}." for term in terms if term.follows_from)
        )
    if (omitted_count := len(comparison.terms) - len(terms)) > 0:
        print_paragraphs(f"{omitted_count:,} more terms differ. --json prints them all.")
    rows = [*list_given_rows(comparison, _MAX_COUNTEREXAMPLE_COUNT), *list_test_rows(comparison, 1)]
    for row in rows:
        values = row.json_text or f"{', '.join(f'{name} = {value}' for name, value, _ in row.values)}. {row.omission}"
        print_paragraphs(f"{row.title}: {values}", *(f"  {label} returns {answer}" for label, answer in row.answers))
