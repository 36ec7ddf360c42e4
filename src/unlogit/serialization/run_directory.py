"""The run directory: `run.json` (the target and schema), `queries.jsonl` and `result.json`."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from unlogit.answers.identity import Identity
from unlogit.answers.transcript import Exchange, Probe, Transcript
from unlogit.inputs.schema import Schema
from unlogit.results.result import Result
from unlogit.serialization.documents import read_json
from unlogit.serialization.migration import migrate_result
from unlogit.serialization.query_log import (
    RESUME_ADVICE,
    QueryLog,
    append_lines,
    format_probe,
    read_probes,
    read_transcript,
    replace_lines,
)
from unlogit.serialization.result_file import decode_result, encode_result
from unlogit.serialization.schema_file import encode_schema
from unlogit.utils.disk import write_atomically
from unlogit.utils.display import format_name_list
from unlogit.utils.errors import InputError
from unlogit.utils.keys import mask_keys

RUN_FILE = "run.json"
LOG_FILE = "queries.jsonl"
RESULT_FILE = "result.json"
REPORT_FILE = "report.html"
PROBES_FILE = "spellings.jsonl"
DISCARDED_FILE = "discarded.jsonl"
NO_COEFFICIENTS_FILE = ".no-coefficients"
_RUN_VERSION = 2
# Longer documents are too long to read, so they are not indented.
_MAX_INDENTED_JSON_LENGTH = 200_000
_WITHHELD_NOTICE = b'<p class="withheld">'


def require_unused_directory(directory: Path) -> None:
    """Raise InputError if `directory` contains a run. A run that received no reply may be overwritten."""
    has_probes = any(not probe.refused for probe in read_probes(directory / PROBES_FILE))
    if has_probes or any(
        (directory / name).is_file() and (directory / name).stat().st_size
        for name in (LOG_FILE, RESULT_FILE, REPORT_FILE)
    ):
        raise InputError(
            f"{directory} already holds a run, which is never overwritten. Name another directory, "
            "or continue that run with --resume."
        )


def open_run(
    directory: Path, target: str, schema: Schema, digests: Mapping[str, str | None] | None, resume: bool = False
) -> None:
    """Write run.json. The caller holds the directory's lock, and has called `require_same_run` if it resumes."""
    if not (resume and (directory / RUN_FILE).exists()):
        require_unused_directory(directory)
    run = {"format": "unlogit-run", "version": _RUN_VERSION, "target": target, "identity": digests}
    write_json(directory / RUN_FILE, run | {"schema": _encode_domain(schema)})
    append_lines(directory / LOG_FILE, ())


def require_same_run(directory: Path, is_target: Callable[[str], bool], schema: Schema, identity: Identity) -> None:
    """Refuse to resume with another target or schema. `is_target` tests whether a stored name is the target's."""
    if not (directory / RUN_FILE).exists():
        return
    stored = _read_json_object(directory / RUN_FILE)
    if stored.get("format") != "unlogit-run" or stored.get("version") not in range(1, _RUN_VERSION + 1):
        raise InputError(f"{directory / RUN_FILE} is not of a version that this unlogit reads. Upgrade unlogit.")
    if not is_target(str(stored.get("target"))):
        difference = f"target ({mask_keys(str(stored.get('target')))})"
    elif stored.get("schema") != json.loads(json.dumps(_encode_domain(schema))):
        difference = "schema"
    elif isinstance(digests := stored.get("identity"), dict) and (parts := identity.list_differences(digests)):
        difference = format_name_list(parts, 5)
    elif stored.get("request") not in (None, identity.version_1_digest):
        difference = "request body"
    else:
        return
    raise InputError(
        f"The run in {directory} has a different {difference}. Resume it with the same target and inputs, or start a "
        "new run in another directory. To replace a credential, pass it as a variable such as ${API_TOKEN}."
    )


def read_recorded_transcript(directory: Path, schema: Schema) -> Transcript:
    """Read the query log of an earlier run, and check its rows against `schema`."""
    recorded = read_transcript(directory / LOG_FILE, schema)
    if not all(exchange.batch.is_in_domain(schema) for exchange in recorded.exchanges):
        raise InputError(
            f"{directory / LOG_FILE} holds a row that the schema does not allow, so it has been edited. "
            "Restore the file, or start a new run in another directory."
        )
    return recorded


def write_exchanges(directory: Path, schema: Schema, exchanges: Sequence[Exchange]) -> None:
    """Replace the log atomically. That also removes a truncated last line, so that lines can be appended."""
    log = QueryLog(directory / LOG_FILE, schema)
    replace_lines(directory / LOG_FILE, chain.from_iterable(map(log.format_lines, exchanges)))


def write_probes(directory: Path, probes: Sequence[Probe]) -> None:
    if probes or (directory / PROBES_FILE).exists():
        replace_lines(directory / PROBES_FILE, map(format_probe, probes))


def has_hidden_coefficients(directory: Path) -> bool:
    """Return whether the run was started, or its report was last written, without coefficients."""
    report = directory / REPORT_FILE
    return (directory / NO_COEFFICIENTS_FILE).exists() or (report.is_file() and _WITHHELD_NOTICE in report.read_bytes())


def _encode_domain(schema: Schema) -> dict[str, Any]:
    """Encode what a resumed run must share: not the spellings, nor the special values inside an input's range."""
    inputs = [
        replace(item, special=tuple(schema.detached_values.get(index, ()))) if item.special else item
        for index, item in enumerate(schema.inputs)
    ]
    return encode_schema(replace(schema, inputs=inputs, spellings={}))


def write_result(directory: Path, result: Result) -> None:
    write_json(directory / RESULT_FILE, encode_result(result))


def has_result(directory: Path, result: Result) -> bool:
    """Return whether the result.json in `directory` equals `result`."""
    return has_document(directory / RESULT_FILE, encode_result(result))


def has_document(path: Path, document: dict[str, Any]) -> bool:
    return path.exists() and _read_json_object(path) == json.loads(json.dumps(document))


def read_result(directory: Path) -> Result:
    if not (directory / RESULT_FILE).is_file():
        is_unfinished = (directory / LOG_FILE).exists()
        advice = "It holds an unfinished run: continue it with --resume." if is_unfinished else "Name a run directory."
        raise InputError(f"{directory} has no {RESULT_FILE}. {advice}")
    digests = _read_json_object(directory / RUN_FILE).get("identity") if (directory / RUN_FILE).is_file() else None
    transcript = Transcript(probes=read_probes(directory / PROBES_FILE), target_digests=digests)
    document = _read_json_object(directory / RESULT_FILE)
    result = decode_result(document, transcript)
    if not (directory / LOG_FILE).is_file():
        raise InputError(f"{directory} has no {LOG_FILE}. Copy the complete run directory.")
    transcript.exchanges += read_transcript(directory / LOG_FILE, result.model.schema).exchanges
    return migrate_result(result) if document["version"] == 1 else result


def write_json(path: Path, content: Any) -> None:
    text = json.dumps(content, allow_nan=False)
    if len(text) < _MAX_INDENTED_JSON_LENGTH:
        text = json.dumps(content, indent=1)
    write_atomically(path, text.encode() + b"\n", overwrite=True, advice=RESUME_ADVICE)


def _read_json_object(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} was not written by unlogit. Name a run directory.")
    return content
