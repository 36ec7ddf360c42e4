"""`save` and `load`: the run directory that `--out` writes."""

from pathlib import Path

from unlogit.report import render
from unlogit.report.reproduce import RecordedFlags
from unlogit.results.audit import Audit
from unlogit.results.comparison import Comparison
from unlogit.results.exposure import Exposure
from unlogit.results.result import Result
from unlogit.serialization import run_directory
from unlogit.serialization.comparison_files import COMPARISON_FILE, write_comparison
from unlogit.serialization.query_log import RESUME_ADVICE, QueryLog
from unlogit.serialization.run_lock import lock_directory
from unlogit.utils.disk import FilePath, write_atomically
from unlogit.utils.errors import InputError, shorten_repr

_DOCUMENT_FILES: dict[type, str] = {Audit: "audit.json", Exposure: "clients.json"}


def save(found: Result | Audit | Comparison | Exposure, folder: FilePath, coefficients: bool = True) -> Path:
    """Write the result, its queries and `report.html` to the directory `folder`, and return the report's path.

    Raise InputError if `folder` contains another run. If it contains this run (written with `out=`), add the report.
    With `coefficients=False` the report omits the coefficients; `result.json` always has them.
    """
    return save_with_flags(found, Path(folder), coefficients, None)


def save_with_flags(
    found: Result | Audit | Comparison | Exposure, directory: Path, coefficients: bool, flags: RecordedFlags | None
) -> Path:
    """As `save`, with the command-line flags for the report's command."""
    if not isinstance(found, Result | Audit | Comparison | Exposure):
        raise InputError(
            f"found must be a Result, Audit, Comparison or Exposure, got {shorten_repr(found, 80)}. "
            "Pass the return value of recover, fit, compare, audit or rank_clients."
        )
    with lock_directory(directory):
        if not isinstance(found, Comparison):
            _save_run(found if isinstance(found, Result) else found.result, directory)
        elif not run_directory.has_document(directory / COMPARISON_FILE, found.to_json()):
            run_directory.require_unused_directory(directory)
            write_comparison(directory, found)
        if isinstance(found, Audit | Exposure):
            run_directory.write_json(directory / _DOCUMENT_FILES[type(found)], found.to_json())
        page = render(found, coefficients, flags=flags)
        write_atomically(directory / run_directory.REPORT_FILE, page.encode(), True, RESUME_ADVICE)
        (directory / run_directory.NO_COEFFICIENTS_FILE).unlink(missing_ok=True)  # the report now records the choice
    return directory / run_directory.REPORT_FILE


def load(folder: FilePath) -> Result:
    """Read the result and all its queries from the directory `folder`, which `save` or `--out` wrote."""
    path = Path(folder)
    return run_directory.read_result(path.parent if path.name == run_directory.RESULT_FILE else path)


def _save_run(result: Result, directory: Path) -> None:
    if run_directory.has_result(directory, result):
        return
    transcript, schema = result.transcript, result.model.schema
    run_directory.open_run(directory, result.settings.target, schema, transcript.target_digests)
    run_directory.write_probes(directory, transcript.probes)
    log = QueryLog(directory / run_directory.LOG_FILE, schema)
    for exchange in transcript.exchanges:
        log.append_exchange(exchange)
    run_directory.write_result(directory, result)
