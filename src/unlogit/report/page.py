"""Assemble the HTML page.

Everything that discloses the model or a row (weights, terms, curves, the boundary, answers) is computed only by
`_build_model_details` and `build_differences`, so a page without coefficients never computes it. `redact_item` removes
the rest from such a page.
"""

import re
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from unlogit.models.text_words import strongest_words
from unlogit.report import charts, coefficients, comparison_sections, tables
from unlogit.report.boundary import draw_boundary_chart
from unlogit.report.effects import InputSweep
from unlogit.report.findings import collect_findings
from unlogit.report.glossary import list_definitions
from unlogit.report.reproduce import RecordedFlags, build_reproduction
from unlogit.report.sharing import redact_item
from unlogit.report.summary import build_summary
from unlogit.results.audit import Audit
from unlogit.results.comparison import Comparison
from unlogit.results.defence_glossary import describe_defence
from unlogit.results.exposure import Exposure
from unlogit.results.result import Result
from unlogit.results.result_wording import describe_copy_quality, describe_outcome
from unlogit.results.row_display import list_misfit_rows
from unlogit.utils.errors import InputError, shorten_repr

_MAX_WORD_COUNT, _MAX_WORD_CLASS_COUNT, _MAX_MISFIT_ROW_COUNT = 12, 12, 3
_NUMBER_CELL = re.compile(r"[-+<]? ?(?:\d[\d.,e+-]*|inf)(?:%| (?:s|min|h|days))?")
# A word of this length may be wider than a phone's column, so it may break anywhere.
_LONG_WORD = re.compile(r"\S{28}")
_LONG_NAME = re.compile(r"\w{16,}")


def render(
    item: Result | Comparison | Audit | Exposure, coefficients: bool = True, *, flags: RecordedFlags | None = None
) -> str:
    """Return the page as HTML. It loads no resource and runs no script.

    With `coefficients=False`, it omits the coefficients, whatever they could be derived from, rows and client names.
    `flags` are the command-line flags that `item` does not record, for the page's command.
    """
    if not isinstance(item, Result | Comparison | Audit | Exposure):
        raise InputError(
            f"item must be the result of recover, fit, compare, audit or rank_clients, got {shorten_repr(item, 80)}."
        )
    item = item if coefficients else redact_item(item)
    if isinstance(item, Comparison):
        template_name = "comparison.html"
        context = {
            "differences": comparison_sections.build_differences(item) if coefficients else None,
            "timestamp": item.evidence.date,
            "sides": comparison_sections.build_side_table(item),
        }
    else:
        template_name, context = "run.html", _build_run_context(item, coefficients)
    template = _get_template_environment().get_template(template_name)
    page = template.render(
        summary=build_summary(item),
        findings=collect_findings(item),
        reproduction=build_reproduction(item, coefficients, flags),
        is_shared=not coefficients,
        date=datetime.now(UTC).date().isoformat(),
        version=version("unlogit"),
        list_definitions=list_definitions,
        **context,
    )
    return page.encode(errors="replace").decode()  # a name may hold a lone surrogate


def _build_run_context(item: Result | Audit | Exposure, include_coefficients: bool) -> dict[str, Any]:
    result = item if isinstance(item, Result) else item.result
    audit = item if isinstance(item, Audit) and item.defences else None
    is_recorded = "recorded" in result.queries_by_phase  # a log is fitted once, so its bounds have no history
    return {
        "result": result,
        "copy_description": "" if item is result else f"{describe_outcome(result)} {describe_copy_quality(result)}",
        "details": _build_model_details(result) if include_coefficients else None,
        "query_table": None if is_recorded else tables.build_query_table(result),
        "convergence": None if is_recorded else charts.draw_convergence_chart(result),
        "audit": audit,
        "agreement_definition": "" if isinstance(item, Result) else item.measure,
        # The page's advice cannot explain a defence that it has no definition for, but the audit's own may.
        "has_undefined_defence": audit
        and not all(describe_defence(row, result.model).definition for row in audit.defences),
        "defence_table": audit and tables.build_defence_table(audit),
        "client_table": tables.build_client_table(item) if isinstance(item, Exposure) else None,
    }


def _build_model_details(result: Result) -> dict[str, Any]:
    model = result.model
    details: dict[str, Any] = dict.fromkeys(("words", "effects", "boundary"))
    if model.schema.container == "text":
        words = list(strongest_words(model, _MAX_WORD_COUNT).items())
        details |= {"words": words[:_MAX_WORD_CLASS_COUNT], "omitted_class_count": len(words) - _MAX_WORD_CLASS_COUNT}
    else:
        sweep = InputSweep.from_model(model)
        details |= {"effects": sweep.compute_effects(), "boundary": draw_boundary_chart(result, sweep)}
    return details | {
        "coefficients": coefficients.build_coefficient_section(result),
        "misfits": list_misfit_rows(result, _MAX_MISFIT_ROW_COUNT),
    }


def _choose_cell_class(text: str) -> str:
    return "number" if _NUMBER_CELL.fullmatch(text) else "long" if _LONG_WORD.search(text) else ""


def _add_break_points(text: object) -> Markup:
    """Escape `text`, and let its long names break after an underscore instead of inside a word."""
    escaped = str(escape(text))
    return Markup(_LONG_NAME.sub(lambda match: match[0].replace("_", "_<wbr>"), escaped))


@cache
def _get_template_environment() -> Environment:
    loader = PackageLoader("unlogit.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"cell_class": _choose_cell_class, "breakable": _add_break_points}
    return environment
