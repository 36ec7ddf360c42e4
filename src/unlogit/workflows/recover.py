"""`recover`: choose queries, solve, check."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from unlogit.answers.explanations.kinds import ExplanationOption
from unlogit.answers.transcript import Listener, Transcript
from unlogit.inputs.batch import Batch
from unlogit.inputs.schema import Schema
from unlogit.models.terms import Terms
from unlogit.observation.options import Options, require_count
from unlogit.oracle.oracle import Oracle
from unlogit.results.result import Result, Settings
from unlogit.serialization.run_lock import lock_directory
from unlogit.targets.interface import Target
from unlogit.targets.resolve import resolve_target
from unlogit.utils.errors import UnlogitError
from unlogit.workflows.arguments import filter_explicit_options, parse_optional_terms, resolve_target_schema
from unlogit.workflows.driver import run_recovery, start_run
from unlogit.workflows.spellings import resolve_spellings


def recover(
    target: Any,
    inputs: Any = None,
    budget: int | None = None,
    tolerance: float = 1e-3,
    seed: int = 0,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    family: str | None = None,
    answer_kind: str | None = None,
    terms: str | None = None,
    check_rows: int | None = None,
    per_record: bool = False,
    answer: str | None = None,
    explanation: str | None = None,
    reason_codes: Mapping[str, str] | str | None = None,
    token_pattern: str | None = None,
    lowercase: bool = True,
    trusted_types: Sequence[str] = (),
    progress: Listener | None = None,
) -> Result:
    """Recover the model behind `target` from queries that stay inside the domain of `inputs`.

    target: a function from a batch of rows to their answers, a fitted estimator or an `Endpoint`.
    inputs: example rows or a `Schema`. It may be left out for an endpoint that publishes its schema.
    budget: the maximum number of rows to query. By default as many as are needed, up to 5,000 and 40 a parameter.
    tolerance: stop once the bounds' half-widths are this small, relative to the parameters.
    out: a directory for `queries.jsonl`, written as answers arrive, and `result.json`.
    resume: continue the run in `out`, without repeating a recorded query.
    family, answer_kind, terms: what is already known: a link, such as "probit"; a kind of answer, such as
        "rounded:0.05"; a formula, such as "age + log(bmi) + age:smoker".
    check_rows: how many fresh rows check the model. By default 32, and up to 32 example rows.
    per_record: call a function with one row at a time.
    answer: where the answer is in a reply: a JMESPath, or `re:` and a regular expression.
    explanation: what the replies hold beside the answer, if a field's name does not say: "contributions", "gradient",
        "counterfactual" (or "counterfactual-l1", "counterfactual-l2") or "reasons", and after a colon the field's
        keys. "none" leaves explanations unused.
    reason_codes: the name of the input that each reason code stands for.
    token_pattern, lowercase: how example texts are split into candidate words; by default, as in scikit-learn.
    trusted_types: the types in a skops file that may be loaded beside skops' defaults.
    progress: called with each batch of answers as it arrives.
    """
    options = Options(tolerance, family, answer_kind, check_rows)
    require_count("budget", budget)
    require_count("seed", seed, minimum=0)
    explanation_option = ExplanationOption.from_arguments(explanation, reason_codes)
    source = resolve_target(target, per_record, trusted_types=trusted_types)
    if answer or explanation or reason_codes:
        source = source.copy_with(answer)
        source.explanation = explanation_option
    schema = resolve_target_schema(source, inputs, token_pattern, lowercase)
    parse_optional_terms(terms, schema)  # a wrong formula costs no query
    explanation_option.require_known_inputs(schema.names)
    stated_options = filter_explicit_options(
        family=family,
        answer_kind=answer_kind,
        terms=terms,
        check_rows=check_rows,
        per_record=per_record,
        answer=source.answer_path,
        explanation=explanation,
        reason_codes=explanation_option.format_reason_codes(),
        **source.get_options(),
    )
    settings = Settings(source.name, budget and int(budget), float(tolerance), int(seed), stated_options)
    with lock_directory(out, resume) as directory, closing(source):
        return run_with_log(source, schema, terms, options, settings, directory, resume, progress)


def run_with_log(
    target: Target,
    schema: Schema,
    terms: str | Terms | None,
    options: Options,
    settings: Settings,
    directory: Path | None,
    resume: bool,
    progress: Listener | None,
    recorded: Transcript | None = None,
    initial_rows: Batch | None = None,
) -> Result:
    """Run a recovery that starts with `initial_rows`. Without a `directory`, it replays `recorded`."""
    identity, listeners, stored_run = target.compute_identity(schema), [progress] if progress else [], None
    if directory is None:
        resolution = resolve_spellings(target, schema, settings.budget)
    else:
        # The stored formats take pydantic, which a run without a directory does not import.
        from unlogit.serialization import run_directory
        from unlogit.serialization.query_log import QueryLog
        from unlogit.workflows.resume import StoredRun, discard_other_spellings

        if resume:
            run_directory.require_same_run(directory, target.has_name, schema, identity)
        run_directory.open_run(directory, target.name, schema, identity.digests, resume)
        resolution = resolve_spellings(target, schema, settings.budget, directory / run_directory.PROBES_FILE, resume)
        if resume:
            discard_other_spellings(directory, resolution.schema, schema.spellings)
            stored_run = StoredRun.prepare_directory(
                directory, resolution.schema, target.answer_path, target.explanation
            )
        listeners.insert(0, QueryLog(directory / run_directory.LOG_FILE, resolution.schema).append_exchange)
    schema, probes = resolution.schema, list(resolution.probes)
    budget = settings.budget and max(settings.budget - len(probes), 1)
    oracle = Oracle(target, schema, budget, tuple(listeners), stored_run.recorded if stored_run else recorded)
    # The solvers count only the queries that they can use, so the probes are not in the oracle's transcript.
    transcript = Transcript(oracle.transcript.exchanges, probes, identity.digests)
    try:
        rng = np.random.default_rng(settings.seed)
        context = start_run(oracle, parse_optional_terms(terms, schema), options, rng)
        if initial_rows is not None:
            oracle.query_rows(initial_rows, "solve")
        result = run_recovery(context)
        used_every_answer = oracle.is_replay_exhausted
    except UnlogitError as error:
        error.transcript = transcript
        raise
    finally:
        oracle.finish_run()
    notes = (*result.notes, *resolution.notes, *oracle.collect_notes())
    history = tuple((query_count + len(probes), width) for query_count, width in result.history)
    result = replace(result, notes=notes, history=history, settings=settings, transcript=transcript)
    if stored_run is not None:
        result = stored_run.choose_result(result, used_every_answer)
    if directory is not None:
        run_directory.write_result(directory, result)
    return result
