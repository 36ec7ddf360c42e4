"""The commands and their flags. Implementations are imported lazily, so that --help is fast."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import unlogit
from unlogit.cli import flags
from unlogit.cli.flags import expand_option_groups
from unlogit.utils.errors import TargetError, UnlogitError

_EXIT_BAD_INPUT = 2
_EXIT_TARGET_FAILED = 4
_EXIT_INTERRUPTED = 130
# At Python's default threshold, garbage collection during imports takes a sixth of a short command's time.
_GC_THRESHOLD = 100_000

app = typer.Typer(
    description="Recover a regression model's coefficients from its answers alone, and say how sure that is.",
    epilog="Exit codes: 0 done; 1 a finding; 2 bad usage or input; 3 not established; 4 the target failed.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they print local variables, credentials among them
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"unlogit {unlogit.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, Option("--version", callback=_print_version, description="Print the version.")] = False,
) -> None:
    pass


@app.command("demo")
@expand_option_groups
def handle_demo(output: flags.OutputOptions) -> None:
    """Try unlogit on a sample model. Trains one, serves it on this machine, recovers it and tests each defence."""
    from unlogit.cli import commands

    raise typer.Exit(commands.run_demo(output))


@app.command("recover")
@expand_option_groups
def handle_recover(
    target: flags.Target,
    inputs: flags.InputOptions,
    output: flags.OutputOptions,
    model_options: flags.ModelOptions,
    explanations: flags.ExplanationOptions,
    server: flags.ServerOptions,
    budget: flags.Budget = None,
    tolerance: flags.Tolerance = 1e-3,
    seed: flags.Seed = 0,
    check_rows: Annotated[
        int | None,
        Option(
            "--check-rows",
            description="How many new rows to test the copy on. By default 32, plus up to 32 example rows.",
        ),
    ] = None,
    resume: flags.Resume = False,
    dry_run: Annotated[
        bool, Option("--dry-run", description="Show the first request and the cost; send nothing.")
    ] = False,
) -> None:
    """Recover a model by querying it."""
    from unlogit.cli import commands

    if dry_run:
        raise typer.Exit(commands.preview_recovery(target, inputs, server, budget, seed))
    options = {"budget": budget, "tolerance": tolerance, "seed": seed, "check_rows": check_rows, **vars(model_options)}
    raise typer.Exit(
        commands.run_recover(target, inputs, server, output, options | vars(explanations) | {"resume": resume})
    )


@app.command("fit")
@expand_option_groups
def handle_fit(
    log: Annotated[Path, Argument(metavar="LOG", description="A table of recorded rows with their answers.")],
    answer: Annotated[
        list[str], Option("--answer", metavar="COLUMN", description="The answers' column; repeat it for several.")
    ],
    columns: flags.ColumnOptions,
    output: flags.OutputOptions,
    model_options: flags.ModelOptions,
    by: Annotated[
        str | None,
        Option(
            "--by",
            metavar="COLUMN",
            description="The column of client names. Ranks the clients by how good a copy their answers give.",
        ),
    ] = None,
    time: Annotated[
        str | None,
        Option("--time", metavar="COLUMN", description="The column of request times, if it is not detected."),
    ] = None,
    tolerance: flags.Tolerance = 1e-3,
    agreement: flags.Agreement = 0.99,
) -> None:
    """Recover a model from a log of rows and answers. Sends no query."""
    from unlogit.cli import commands

    options = {"tolerance": tolerance, **vars(model_options)}
    raise typer.Exit(commands.run_fit(log, answer, by, time, agreement, columns, output, options))


@app.command("compare")
@expand_option_groups
def handle_compare(
    a: Annotated[
        str,
        Argument(
            metavar="A",
            description="A documented model, a target, a run directory, or a table of rows with their answers.",
        ),
    ],
    b: Annotated[
        str,
        Argument(metavar="B", description="The other model, of any of those kinds. The server options apply to both."),
    ],
    inputs: flags.InputOptions,
    output: flags.OutputOptions,
    server: flags.ServerOptions,
    tolerance: Annotated[
        float | None,
        Option("--tolerance", description="The largest difference between two answers that counts as equal."),
    ] = None,
    threshold: Annotated[
        float | None,
        Option("--threshold", description="The decision threshold. Counts the supplied rows whose decision changes."),
    ] = None,
    id_column: Annotated[
        str | None, Option("--id", metavar="COLUMN", description="The column of row ids, to copy into differences.csv.")
    ] = None,
    link: Annotated[
        str | None,
        Option(
            "--link",
            metavar="NAME",
            description="The link (how the score becomes the answer) of a documented model that states none.",
        ),
    ] = None,
    rows_only: Annotated[
        bool, Option("--rows-only", description="Compare only on the supplied rows, and recover neither model.")
    ] = False,
    budget: flags.Budget = None,
    seed: flags.Seed = 0,
    resume: flags.Resume = False,
) -> None:
    """Say whether two models are the same, and where they differ. For a scored table, --answer names its column."""
    from unlogit.cli import commands

    options = {"tolerance": tolerance, "threshold": threshold, "link": link, "rows_only": rows_only}
    options |= {"budget": budget, "seed": seed, "resume": resume}
    raise typer.Exit(commands.run_compare(a, b, id_column, inputs, server, output, options))


@app.command("deck")
@expand_option_groups
def handle_deck(
    model: Annotated[str, Argument(metavar="MODEL", description="A documented model, or a run directory.")],
    inputs: flags.InputOptions,
    output: Annotated[Path, Option("--output", metavar="FILE", description="The table to write.")] = Path("deck.csv"),
    seed: flags.Seed = 0,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write test rows for a system that scores only in batches. They cover every term and bin edge of a model."""
    from unlogit.cli import commands

    raise typer.Exit(commands.run_deck(model, inputs, output, seed, overwrite))


@app.command("audit")
@expand_option_groups
def handle_audit(
    target: flags.Target,
    inputs: flags.InputOptions,
    output: flags.OutputOptions,
    model_options: flags.ModelOptions,
    explanations: flags.ExplanationOptions,
    server: flags.ServerOptions,
    budget: flags.Budget = None,
    fail_under: Annotated[
        int | None,
        Option(
            "--fail-under",
            metavar="QUERIES",
            description="The release gate: exit 1 if this many queries are enough to copy the model.",
        ),
    ] = None,
    agreement: flags.Agreement = 0.99,
    threshold: Annotated[
        float | None,
        Option("--threshold", description="The service's decision threshold, if its replies do not show it."),
    ] = None,
    attacker_rate: Annotated[
        float | None,
        Option("--opponent-rate", description="An attacker's queries per second, for the time that a copy takes (10)."),
    ] = None,
    cost: Annotated[float | None, Option("--cost", description="What one query costs an attacker (0.001).")] = None,
    time_limit: Annotated[
        float | None,
        Option(
            "--time-limit", metavar="SECONDS", description="The processor time for simulating attacks on the defences."
        ),
    ] = None,
    seed: flags.Seed = 0,
    resume: flags.Resume = False,
) -> None:
    """Count the queries that it takes to copy a model. Also tests each defence, and can gate a release."""
    from unlogit.cli import commands

    gate = {"fail_under": fail_under, "agreement": agreement, "threshold": threshold}
    pricing = {"rate": attacker_rate, "cost": cost, "time_limit": time_limit}
    options = {"budget": budget, "seed": seed, **gate, **pricing, **vars(model_options)}
    raise typer.Exit(
        commands.run_audit(target, inputs, server, output, options | vars(explanations) | {"resume": resume})
    )


@app.command("export")
def handle_export(
    run_directory: Annotated[Path, Argument(metavar="DIR", description="A run directory.")],
    to: Annotated[str, Option("--to", description="onnx, onnx-float32, pmml, skops, python, sql, csv or xlsx.")],
    output: Annotated[Path, Option("--output", metavar="FILE", description="The file to write.")],
    dialect: Annotated[
        str | None, Option("--dialect", description="For sql: the engine, such as bigquery or tsql.")
    ] = None,
    rounded: Annotated[bool, Option("--rounded", description="Also round the answers as the target does.")] = False,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write a recovered model in a form that runs without unlogit."""
    from unlogit.cli import commands

    raise typer.Exit(commands.run_export(run_directory, to, output, overwrite, dialect, rounded))


@app.command("schema")
@expand_option_groups
def handle_schema(
    inputs: flags.InputOptions,
    server: flags.ServerOptions,
    url: Annotated[str | None, Argument(metavar="[URL]", description="A server that describes its inputs.")] = None,
    output: Annotated[
        Path, Option("--output", metavar="FILE", description="The file to write: JSON, or a table such as CSV.")
    ] = Path("schema.json"),
    overwrite: flags.Overwrite = False,
) -> None:
    """Write the inputs' names and ranges to a file to edit. They come from example rows or a server."""
    from unlogit.cli import commands

    raise typer.Exit(commands.run_schema(url, inputs, server, output, overwrite))


@app.command("serve")
@expand_option_groups
def handle_serve(
    inputs: flags.InputOptions,
    model: Annotated[
        str | None,
        Argument(metavar="[MODEL]", description="Any target that recover takes. By default, the demo's model."),
    ] = None,
    defence: Annotated[
        str | None, Option("--defence", metavar="NAME", description="The defence to apply, such as round:2 or labels.")
    ] = None,
    host: Annotated[str, Option("--host", description="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, Option("--port", ge=0, le=65535, description="The port to listen on; 0 picks a free one.")
    ] = 8000,
) -> None:
    """Host a model behind a defence, for practice and teaching."""
    from unlogit.cli import commands

    raise typer.Exit(commands.run_serve(model, inputs, defence, host, port))


def main() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    try:
        app(prog_name="unlogit")
    except (UnlogitError, OSError, MemoryError) as error:
        from unlogit.cli.terminal import print_diagnostic

        print_diagnostic(
            "\n".join([f"Error: {str(error) or 'Out of memory. Use fewer rows.'}", *getattr(error, "__notes__", [])])
        )
        sys.exit(_EXIT_TARGET_FAILED if isinstance(error, TargetError) else _EXIT_BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)
