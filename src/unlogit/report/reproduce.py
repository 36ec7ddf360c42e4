"""The command and the Python call that repeat a run."""

import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from inspect import getattr_static
from os.path import isdir

from unlogit.inputs.schema import Schema
from unlogit.inputs.text import DEFAULT_TOKEN_PATTERN
from unlogit.results.audit import DEFAULT_COST, DEFAULT_RATE, Audit
from unlogit.results.comparison import Comparison
from unlogit.results.evidence import SideEvidence
from unlogit.results.exposure import Exposure
from unlogit.results.result import Result, Settings

# By flag, such as "--data": its value, its values if it is repeated, or True. "" holds the positional arguments.
type RecordedFlags = Mapping[str, str | bool | Sequence[str]]

# The targets that a string can name, other than functions: a URL, a program, a path, or a file with a known suffix.
_TARGET_PATTERN = re.compile(
    r"https?://.*|cmd:.*|(?!-)(?:[^<>]*[/\\][^<>]*|(?i:.*\.(onnx|skops|pmml|xml|sql|xls[xm]#.+)))", re.DOTALL
)
_FUNCTION_PATTERN = re.compile(r"(?!__main__:)([^\W\d][\w.]*):([^\W\d][\w.]*)")
_FLAGS = {"rate": "--opponent-rate", "ids": "--id"}
# `audit` passes these keywords to `recover`, but the command has no flags for them.
_PYTHON_ONLY_AUDIT_OPTIONS = {"tolerance", "check_rows"}
_CELL_PREFIX = "cell "
_PLACEHOLDERS = {
    "ROWS.csv": "the file of rows that this run used (repeat any --drop, --keep or --schema)",
    "SCHEMA.json": "the schema file that this run used (leave the option out if the model supplied its own)",
    "TEXT_COLUMN": "its column of texts",
    "LOG.csv": "the log (repeat any --drop, --keep or --schema)",
    "ANSWER_COLUMN": "its column of answers",
    "CLIENT_COLUMN": "its column of clients",
    "FORMULA": "the formula that was stated, which is left out here",
}
_VARIABLES = {
    "target": "the model or function that was examined",
    "model_a": "model A",
    "model_b": "model B",
    "inputs": "the rows or the schema that this run used",
    "rows": "the logged inputs",
    "answers": "the logged answers",
    "clients": "each row’s client",
    "times": "each row’s time",
}


@dataclass(frozen=True)
class Reproduction:
    # A shell command, or "" if a target or option exists only in Python.
    command: str
    # (placeholder in `command`, what to put in its place)
    placeholders: list[tuple[str, str]]
    # A Python program, or "" if the run came from the command line.
    program: str
    # (variable that `program` reads, what it must hold)
    variables: list[tuple[str, str]]


@dataclass
class _Invocation:
    function_name: str
    command_name: str
    # The positional arguments in Python, as source text.
    python_arguments: list[str]
    # The command's positional arguments; None if it cannot express the run.
    targets: list[str] | None
    # Keyword arguments, which the command has as flags.
    options: dict[str, object]
    # What the command needs in place of the Python variables.
    input_flags: dict[str, object] = field(default_factory=dict)
    python_options: list[str] = field(default_factory=list)


def build_reproduction(
    item: Result | Comparison | Audit | Exposure, include_coefficients: bool, flags: RecordedFlags | None = None
) -> Reproduction:
    invocation = _describe_comparison(item) if isinstance(item, Comparison) else _describe_run(item)
    if "terms" in invocation.options and not include_coefficients:  # a formula holds the knots and edges
        invocation.options["terms"] = "FORMULA"
    arguments = _list_command_arguments(invocation, flags)
    if arguments and not include_coefficients:
        arguments.append("--no-coefficients")
    keywords = [f"{name}={value!r}" for name, value in invocation.options.items() if not name.startswith(_CELL_PREFIX)]
    python_arguments = ", ".join([*invocation.python_arguments, *keywords, *invocation.python_options])
    program = (
        f"import unlogit\nfound = unlogit.{invocation.function_name}({python_arguments})\n"
        f"unlogit.save(found, 'repeated-run'{'' if include_coefficients else ', coefficients=False'})"
    )
    variable_names = [*invocation.python_arguments, *(text.partition("=")[2] for text in invocation.python_options)]
    return Reproduction(
        shlex.join(arguments),
        [(name, meaning) for name, meaning in _PLACEHOLDERS.items() if name in arguments],
        program if flags is None else "",
        [(name, meaning) for name, meaning in _VARIABLES.items() if name in variable_names],
    )


def _describe_run(item: Result | Audit | Exposure) -> _Invocation:
    result = item if isinstance(item, Result) else item.result
    settings, schema = result.settings, result.model.schema
    options = _collect_options(settings)
    if "recorded" in result.queries_by_phase:
        return _describe_fit(item, options)
    if isinstance(item, Audit):
        prices = (("rate", item.rate, DEFAULT_RATE), ("cost", item.cost, DEFAULT_COST))
        options |= {name: value for name, value, default in prices if value != default}
        if item.threshold is not None:
            options["threshold"] = item.threshold
        if item.gate is not None:
            options |= {"fail_under": item.gate.queries, "agreement": item.gate.agreement}
    is_named = _is_target_string(settings.target)
    has_python_option = isinstance(item, Audit) and not _PYTHON_ONLY_AUDIT_OPTIONS.isdisjoint(options)
    name = "audit" if isinstance(item, Audit) else "recover"
    # A loaded result has no examples, but its check shows that there were some.
    has_rows = schema.examples is not None or bool(result.check and result.check.example_row_count)
    return _Invocation(
        name,
        name,
        [_format_python_target(settings.target, options) if is_named else "target", "inputs"],
        [settings.target] if is_named and not has_python_option and schema.container != "sparse" else None,
        options,
        _list_input_flags(schema, has_rows),
        _list_tokeniser_options(schema),
    )


def _describe_fit(item: Result | Audit | Exposure, options: dict[str, object]) -> _Invocation:
    del options["seed"]
    # In Python `answer` is a path in a reply, which the command cannot express.
    targets = None if "answer" in options else ["LOG.csv"]
    if not isinstance(item, Exposure):
        return _Invocation("fit", "fit", ["rows", "answers"], targets, options, {"--answer": "ANSWER_COLUMN"})
    return _Invocation(
        "rank_clients",
        "fit",
        ["rows", "answers", "clients"],
        targets,
        options | {"agreement": item.agreement},
        {"--answer": "ANSWER_COLUMN", "--by": "CLIENT_COLUMN"},
        ["times=times"] if any(row.crossed_time for row in (*item.clients, item.pooled)) else [],
    )


def _describe_comparison(comparison: Comparison) -> _Invocation:
    settings, sides, schema = comparison.settings, comparison.evidence.sides, comparison.schema
    options = _collect_options(settings)
    python_arguments = [
        _format_python_target(side.name, options) if _is_side_string(side) else variable
        for side, variable in zip(sides, ("model_a", "model_b"), strict=True)
    ]
    input_flags = _list_input_flags(schema, comparison.given_row_count > 0)
    if any(side.kind == "table" for side in sides):  # its rows are the given rows
        del input_flags[next(iter(input_flags))]
    else:
        python_arguments.append("inputs")
    has_command = all(map(_is_side_string, sides)) and schema.container != "sparse"
    targets = [side.name for side in sides] if has_command else None
    return _Invocation("compare", "compare", python_arguments, targets, options, input_flags)


def _collect_options(settings: Settings) -> dict[str, object]:
    tolerance = None if settings.tolerance == Settings().tolerance else settings.tolerance
    options = {"budget": settings.budget, "tolerance": tolerance, "seed": settings.seed, **settings.options}
    return {name: value for name, value in options.items() if value is not None}


def _list_input_flags(schema: Schema, has_rows: bool) -> dict[str, object]:
    """The first flag names the file of rows or the schema."""
    if schema.container == "text":
        pattern = schema.splitter.token_pattern
        return {
            "--data": "ROWS.csv",
            "--text": "TEXT_COLUMN",
            "--token-pattern": pattern != DEFAULT_TOKEN_PATTERN and pattern,
            "--keep-case": not schema.splitter.lowercase,
        }
    source = {"--data": "ROWS.csv"} if has_rows else {"--schema": "SCHEMA.json"}
    return {**source, "--as-array": schema.container == "array"}


def _list_tokeniser_options(schema: Schema) -> list[str]:
    pattern, is_lowercase = schema.splitter.token_pattern, schema.splitter.lowercase
    return [f"token_pattern={pattern!r}"] * (pattern != DEFAULT_TOKEN_PATTERN) + ["lowercase=False"] * (
        not is_lowercase
    )


def _is_side_string(side: SideEvidence) -> bool:
    """A stored side has a hash only if it was read from a file or directory."""
    return _is_target_string(side.name) if side.kind == "live" else side.sha256 is not None


def _is_target_string(name: str) -> bool:
    """Whether passing `name` as a target gives the target that has this name. It imports nothing."""
    if _TARGET_PATTERN.fullmatch(name) or isdir(name):
        return True
    if (match := _FUNCTION_PATTERN.fullmatch(name)) is None:
        return False
    # A fitted estimator's method and a callable object are named after their class, which lacks their state.
    attributes, owner = match[2].split("."), sys.modules.get(match[1])
    if owner is None:
        return not any(attribute.lstrip("_")[:1].isupper() for attribute in attributes)
    return not isinstance(getattr_static(owner, attributes[0], type), type)


def _format_python_target(name: str, options: Mapping[str, object]) -> str:
    cells = {key.removeprefix(_CELL_PREFIX): value for key, value in options.items() if key.startswith(_CELL_PREFIX)}
    return f"unlogit.Workbook({name!r}, {cells!r})" if cells and re.search(r"(?i)\.xls[xm]#", name) else repr(name)


def _list_command_arguments(invocation: _Invocation, recorded_flags: RecordedFlags | None) -> list[str]:
    flags = dict[str, object](invocation.input_flags if recorded_flags is None else recorded_flags)
    flags.pop("", None)
    targets = (recorded_flags or {}).get("", invocation.targets)
    if not isinstance(targets, list):
        return []
    arguments = ["unlogit", invocation.command_name, *targets]
    for name, value in invocation.options.items():
        if name.startswith(_CELL_PREFIX):
            arguments += ["--cell", f"{name.removeprefix(_CELL_PREFIX)}={value}"]
        else:
            flags.setdefault(_FLAGS.get(name, f"--{name.replace('_', '-')}"), value)
    for flag, value in flags.items():
        for item in value if isinstance(value, list) else [value]:
            arguments += [flag] * item if isinstance(item, bool) else [flag, str(item)]
    return arguments
