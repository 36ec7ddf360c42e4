"""The implementation of each command. Each function returns its exit code."""

import shlex
import shutil
import sys
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

import unlogit
from unlogit.acquisition.initial_design import choose_initial_row
from unlogit.cli import flags
from unlogit.cli.printing import print_outcome
from unlogit.cli.progress import show_progress
from unlogit.cli.recorded_flags import record_flags, record_target_flags
from unlogit.cli.sources import list_draft_entries, open_target, read_input_schema, resolve_schema
from unlogit.cli.terminal import print_diagnostic, print_json, print_paragraphs, print_table
from unlogit.inputs.batch import DenseBatch
from unlogit.models.terms import Terms
from unlogit.observation.options import DEFAULT_CHECK_ROWS, DEFAULT_EXAMPLE_ROW_COUNT, require_count
from unlogit.oracle.oracle import compute_default_budget
from unlogit.results.audit import Audit, GateOutcome
from unlogit.results.comparison import Comparison
from unlogit.results.exposure import Exposure
from unlogit.results.result import Result, Verdict
from unlogit.serialization import run_directory
from unlogit.serialization.given_answers import ANSWERS_FILE
from unlogit.serialization.result_file import encode_result
from unlogit.serialization.run_lock import LOCK_FILE, lock_directory
from unlogit.serialization.schema_file import read_schema, write_draft_schema, write_schema
from unlogit.tables.formats import write_table
from unlogit.tables.logs import Log, read_log
from unlogit.targets.http import Endpoint
from unlogit.utils.disk import write_atomically
from unlogit.utils.display import Table, format_name_list
from unlogit.utils.errors import InputError, TargetError, UnlogitError, shorten_repr
from unlogit.verification.row_selection import count_examples

_EXIT_SUCCESS = 0
_EXIT_FINDING = 1
_EXIT_NOT_ESTABLISHED = 3
_DEFAULT_RUNS_DIRECTORY = Path("unlogit-runs")
# Queries per parameter to the default tolerance, as docs/benchmarks.md measures them on a binary model.
_ROUNDED_QUERIES_PER_PARAMETER = 9
_LABEL_QUERIES_PER_PARAMETER = 16
_READING_TITLE = "Reading the inputs"


def run_recover(
    target_spec: str,
    inputs: flags.InputOptions,
    server: flags.ServerOptions,
    output: flags.OutputOptions,
    options: dict[str, Any],
) -> int:
    result = _run_querying_workflow(unlogit.recover, "Recovering", target_spec, inputs, server, output, options)
    return _EXIT_NOT_ESTABLISHED if result.verdict is Verdict.MISMATCH else _EXIT_SUCCESS


def preview_recovery(
    target_spec: str, inputs: flags.InputOptions, server: flags.ServerOptions, budget: int | None, seed: int
) -> int:
    require_count("budget", budget)
    require_count("seed", seed, minimum=0)
    with show_progress(_READING_TITLE):
        target, schema = open_target(target_spec, server, inputs), resolve_schema(target_spec, None, inputs)
    if schema is None:
        raise InputError("--dry-run sends no request, so it cannot fetch the target's schema. Give --data or --schema.")
    batch, parameter_count = (
        DenseBatch(choose_initial_row(schema, np.random.default_rng(seed))[None]),
        len(Terms.from_schema(schema)) + 1,
    )
    print_paragraphs(
        target.format_preview(schema, batch)
        if isinstance(target, Endpoint)
        else f"First row: {shorten_repr(batch.to_records(schema)[0], 4000)}"
    )
    example_count = min(DEFAULT_EXAMPLE_ROW_COUNT, count_examples(schema))
    check_row_count = DEFAULT_CHECK_ROWS + example_count
    if example_count:
        print_paragraphs("", "Example rows will be sent as they are. To send none, give --schema without --data.")
    print_paragraphs(
        "",
        f"Expected cost, for a plain model with one score: {parameter_count + check_row_count:,} queries if the "
        f"answers are precise, about {_ROUNDED_QUERIES_PER_PARAMETER * parameter_count + check_row_count:,} at two "
        f"decimals, and about {_LABEL_QUERIES_PER_PARAMETER * parameter_count + check_row_count:,} with labels only.",
        f"Budget: {budget:,} queries."
        if budget
        else f"Default budget: {compute_default_budget(parameter_count):,} queries, more for many classes.",
        "Nothing was sent.",
    )
    return _EXIT_SUCCESS


def run_fit(
    path: Path,
    answer: list[str],
    by: str | None,
    time: str | None,
    agreement: float,
    columns: flags.ColumnOptions,
    output: flags.OutputOptions,
    options: dict[str, Any],
) -> int:
    if output.out is not None:
        run_directory.require_unused_directory(output.out)
    schema = None if columns.schema is None else read_schema(columns.schema)

    def read_log_file(keep_spellings: bool = False) -> Log:
        drop, keep = columns.drop or (), columns.keep or ()
        with show_progress(f"Reading {path}"):
            return read_log(path, answer, by, drop, keep, schema, time=time, keep_spellings=keep_spellings)

    @show_progress("Fitting")
    def fit_log(log: Log) -> tuple[Result | Exposure, bool]:
        """Return the result or client ranking, and whether a model fits the log."""
        if by is None:
            result = unlogit.fit(log.rows, log.answers, **options)
            return result, result.verdict is not Verdict.MISMATCH
        exposure = unlogit.rank_clients(log.rows, log.answers, log.clients, agreement, times=log.times, **options)
        return exposure, exposure.pooled.agreement is not None

    log = read_log_file()
    for note in log.notes:
        print_diagnostic(f"Note: {note}")
    outcome, has_fit = fit_log(log)
    if not has_fit and log.has_merged_spellings:
        unmerged_outcome, has_fit = fit_log(read_log_file(keep_spellings=True))
        if has_fit:
            print_diagnostic("Note: The answers tell those spellings apart, so each is a level of its own.")
            outcome = unmerged_outcome
    recorded_flags = record_flags([str(path)], answer=answer, by=by, time=time, **vars(columns))
    _print_and_save(outcome, output, output.out, recorded_flags)
    return _EXIT_SUCCESS if has_fit else _EXIT_NOT_ESTABLISHED


def run_compare(
    a: str,
    b: str,
    id_column: str | None,
    inputs: flags.InputOptions,
    server: flags.ServerOptions,
    output: flags.OutputOptions,
    options: dict[str, Any],
) -> int:
    from unlogit.cli.compared_sides import open_compared_sides

    with show_progress(_READING_TITLE):
        arguments = open_compared_sides(a, b, id_column, inputs, server)
    with _open_run_directory(output, options["resume"]) as directory:
        if options["resume"] and run_directory.has_hidden_coefficients(directory):
            output = replace(output, no_coefficients=True)
        with _report_saved_answers_on_error(directory), show_progress("Comparing") as progress_listener:
            comparison = unlogit.compare(**arguments, out=directory, progress=progress_listener, **options)
        names = [(spec, side.name) for spec, side in zip((a, b), comparison.evidence.sides, strict=True)]
        _print_and_save(comparison, output, directory, record_target_flags(names, inputs, server))
    if comparison.same is None:
        return _EXIT_NOT_ESTABLISHED
    return _EXIT_SUCCESS if comparison.same else _EXIT_FINDING


def run_deck(model: str, inputs: flags.InputOptions, output: Path, seed: int, overwrite: bool) -> int:
    from unlogit.workflows.deck import build_deck

    with show_progress("Building the deck"):
        keeps_domain = inputs.schema is not None
        schema, rows, untested = build_deck(model, read_input_schema(inputs), seed, keeps_domain=keeps_domain)
        records = DenseBatch(rows).to_records(replace(schema, container="frame"))
        write_table(output, schema.names, [list(record.values()) for record in records], overwrite)
    if untested:
        print_diagnostic(f"Note: No row covers {format_name_list(untested, 30)}. Add examples that do.")
    print_paragraphs(
        f"Wrote {len(rows):,} rows to {output}. Have them scored, and compare that file with the model:",
        f"  {shlex.join(['unlogit', 'compare', model, 'SCORED.csv', '--answer', 'COLUMN'])}",
    )
    return _EXIT_SUCCESS


def run_audit(
    target_spec: str,
    inputs: flags.InputOptions,
    server: flags.ServerOptions,
    output: flags.OutputOptions,
    options: dict[str, Any],
) -> int:
    audit = _run_querying_workflow(unlogit.audit, "Auditing", target_spec, inputs, server, output, options)
    if audit.gate is None:
        return _EXIT_SUCCESS if audit.defences else _EXIT_NOT_ESTABLISHED
    return {
        GateOutcome.PASSED: _EXIT_SUCCESS,
        GateOutcome.FAILED: _EXIT_FINDING,
        GateOutcome.UNDECIDED: _EXIT_NOT_ESTABLISHED,
    }[audit.gate.outcome]


def run_demo(output: flags.OutputOptions) -> int:
    from unlogit.demo import train_demo_model
    from unlogit.serve import Server

    model = train_demo_model()
    with (
        Server(model.pipeline, model.rows) as server,
        _open_run_directory(output) as directory,
        _report_saved_answers_on_error(directory),
        show_progress("Auditing") as progress_listener,
    ):
        print_diagnostic(f"Serving a logistic regression on the breast-cancer data, in raw units, at {server.url}")
        audit = unlogit.audit(Endpoint(server.url), model.rows, out=directory, progress=progress_listener)
    if not output.json:
        result = audit.result
        weights = zip(("intercept", *result.model.term_names), model.weights, result.model.weights[0], strict=True)
        cells = [
            (name, f"{expected:.10g}", f"{recovered:.10g}", f"{abs(recovered - expected):.0e}")
            for name, expected, recovered in weights
        ]
        print_table(Table(("Term", "True", "Recovered", "Error"), cells))
        print_paragraphs(result.sentence(), f"Verdict: {result.verdict}", f"Queries: {result.queries}", "")
    _print_and_save(audit, output, directory)
    return _EXIT_SUCCESS if audit.result.verdict is Verdict.RECOVERED else _EXIT_NOT_ESTABLISHED


def run_export(directory: Path, to: str, output: Path, overwrite: bool, dialect: str | None, rounded: bool) -> int:
    with show_progress("Exporting"):
        result = run_directory.read_result(directory)
        unlogit.export(result, to, output, overwrite, dialect=dialect, rounded=rounded)
    if result.verdict is not Verdict.RECOVERED:
        print_diagnostic(f"Note: {result.sentence()}")
    print_paragraphs(f"Wrote {output}")
    return _EXIT_SUCCESS


def run_schema(
    url: str | None, inputs: flags.InputOptions, server: flags.ServerOptions, output: Path, overwrite: bool
) -> int:
    with show_progress(_READING_TITLE):
        target, input_schema = None if url is None else open_target(url, server, inputs), read_input_schema(inputs)
    complete_schema = (
        input_schema if input_schema is not None and (input_schema.low < input_schema.high).any() else None
    )
    if complete_schema is None and target is not None:
        complete_schema = target.get_schema()
    if complete_schema is not None:
        write_schema(complete_schema, output, overwrite)
        print_paragraphs(f"Wrote {output}")
    elif entries := list_draft_entries(target, input_schema):
        write_draft_schema(entries, output, overwrite)
        print_paragraphs(f"Wrote {output}. Fill in its missing ranges and levels.")
    else:
        raise InputError(
            "No schema is available. Give example rows with --data, or the URL of a server that publishes its inputs."
        )
    return _EXIT_SUCCESS


def run_serve(target_spec: str | None, inputs: flags.InputOptions, defence: str | None, host: str, port: int) -> int:
    from unlogit.demo import train_demo_model
    from unlogit.serve import Server

    if target_spec is None:
        model = train_demo_model()
        target, schema = model.pipeline, model.rows
    else:
        with show_progress(_READING_TITLE):
            target = open_target(target_spec, flags.ServerOptions(), inputs)
            schema = resolve_schema(target_spec, target, inputs)
    server = Server(target, schema, defence, host, port)
    print(f"Serving at {server.url} (Ctrl-C stops). Try: unlogit recover {server.url}", flush=True)
    server.serve_forever()
    return _EXIT_SUCCESS


def _run_querying_workflow[WorkflowResult: (Result, Audit)](
    workflow: Callable[..., WorkflowResult],
    title: str,
    target_spec: str,
    inputs: flags.InputOptions,
    server: flags.ServerOptions,
    output: flags.OutputOptions,
    options: dict[str, Any],
) -> WorkflowResult:
    with show_progress(_READING_TITLE):
        target = open_target(target_spec, server, inputs)
        schema = resolve_schema(target_spec, target, inputs)
    with _open_run_directory(output, options["resume"]) as directory:
        if options["resume"] and run_directory.has_hidden_coefficients(directory):
            output = replace(output, no_coefficients=True)
        elif not options["resume"]:
            run_directory.require_unused_directory(directory)
        if output.no_coefficients:
            write_atomically(directory / run_directory.NO_COEFFICIENTS_FILE, b"")
        with _report_saved_answers_on_error(directory), show_progress(title, options["budget"]) as progress_listener:
            outcome = workflow(target, schema, out=directory, progress=progress_listener, **options)
        recorded_flags = record_target_flags(
            [(target_spec, target.name)], inputs, server, time_limit=options.get("time_limit")
        )
        _print_and_save(outcome, output, directory, recorded_flags)
    return outcome


@contextmanager
def _open_run_directory(output: flags.OutputOptions, resume: bool = False) -> Generator[Path]:
    """Lock the run directory. Without --out, create a default one, so that no answer is lost."""
    is_default = output.out is None and not resume
    path = _create_default_directory() if is_default else output.out
    try:
        with lock_directory(path, resume) as directory:
            assert directory is not None
            yield directory
    finally:
        if is_default and path is not None and {file.name for file in path.iterdir()} <= {LOCK_FILE}:
            shutil.rmtree(path)  # the command was refused before it started a run


def _create_default_directory() -> Path:
    name = timestamp = f"{datetime.now():%Y%m%d-%H%M%S}"
    suffixes = count(1)
    while True:
        try:
            (_DEFAULT_RUNS_DIRECTORY / name).mkdir(parents=True)
            return _DEFAULT_RUNS_DIRECTORY / name
        except FileExistsError:
            name = f"{timestamp}-{next(suffixes)}"


@contextmanager
def _report_saved_answers_on_error(directory: Path) -> Generator[None]:
    """Redirect stdout to stderr, and on failure add the location of the recorded answers to the error."""
    try:
        with redirect_stdout(sys.stderr):  # a target's output must not mix with the results
            yield
    except (UnlogitError, KeyboardInterrupt) as error:
        log_paths = [path for name in (run_directory.LOG_FILE, ANSWERS_FILE) for path in directory.rglob(name)]
        has_queried = isinstance(error, KeyboardInterrupt | TargetError) or error.transcript is not None
        if has_queried and any(log_path.stat().st_size for log_path in log_paths):
            note = f"The answers so far are in {directory}. Continue with --out {directory} --resume."
            if isinstance(error, KeyboardInterrupt):
                print_diagnostic(f"Stopped. {note}")
            error.add_note(note)
        raise


def _print_and_save(
    outcome: Result | Audit | Comparison | Exposure,
    output: flags.OutputOptions,
    directory: Path | None,
    recorded_flags: Mapping[str, Any] | None = None,
) -> None:
    if output.json:
        print_json(encode_result(outcome) if isinstance(outcome, Result) else outcome.to_json())
    else:
        print_outcome(outcome)
    if directory is not None:
        from unlogit.storage import save_with_flags

        with show_progress("Writing the report"):
            report_path = save_with_flags(outcome, directory, not output.no_coefficients, recorded_flags)
        if output.json:
            print_diagnostic(f"Report: {report_path}")
        else:
            print_paragraphs(f"Report: {report_path}")
