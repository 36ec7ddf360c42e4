"""`compare`: whether two models are the same, and where they differ."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from unlogit.answers.transcript import Listener
from unlogit.inputs.frames import is_frame
from unlogit.inputs.schema import Schema
from unlogit.observation.options import require_count, require_number
from unlogit.results.comparison import Comparison
from unlogit.results.result import Settings
from unlogit.serialization import run_directory
from unlogit.serialization.comparison_files import COMPARISON_FILE, write_comparison
from unlogit.serialization.run_lock import lock_directory
from unlogit.tables.scored_table import split_id_column
from unlogit.targets.interface import Target
from unlogit.utils.errors import InputError
from unlogit.workflows.arguments import filter_explicit_options
from unlogit.workflows.comparison.comparator import Comparator
from unlogit.workflows.comparison.given_rows import GivenRows
from unlogit.workflows.comparison.judgement import build_comparison
from unlogit.workflows.comparison.live_side import LiveSide
from unlogit.workflows.comparison.scoring import Scorer
from unlogit.workflows.comparison.sides import Side
from unlogit.workflows.comparison.sources import (
    Source,
    find_scored_table,
    open_source,
    read_stored_side,
    resolve_shared_schema,
)


def compare(
    a: Any,
    b: Any,
    inputs: Any = None,
    *,
    tolerance: float | None = None,
    threshold: float | None = None,
    budget: int | None = None,
    seed: int = 0,
    rows_only: bool = False,
    link: str | None = None,
    answer: str | None = None,
    ids: Any = None,
    out: str | Path | None = None,
    resume: bool = False,
    per_record: bool = False,
    trusted_types: Sequence[str] = (),
    progress: Listener | None = None,
) -> Comparison:
    """Score the given rows on both sides, then recover each live side to explain a difference or to rule one out.

    a, b: each a target as for `recover`, a result, a model, a result directory, a documented model's file, or a
        table or DataFrame of rows with their answers.
    inputs: the rows to compare on, or a `Schema`. It is optional if a side has its own rows or schema.
    tolerance: the largest difference between two answers that counts as equal, in the unit of `a`. By default 1e-4 of
        the spread of the answers, plus half a unit of the last decimal if one side prints fewer.
    threshold: count the given rows on which exactly one side reaches this answer, in the unit of `a`.
    budget: the maximum number of queries, for both sides together.
    rows_only: recover nothing, so that `same` applies only to the given rows.
    link: the link of a documented model that does not state its own.
    answer: the column that holds a table's answers; without such a table, where the answer is in a reply.
    ids: the column that identifies the given rows, or one identifier for each.
    out: a directory for `comparison.json`, `differences.csv`, and each live side's run in `a/` and `b/`.
    resume: continue the comparison in `out`, without repeating a recorded query.
    per_record, trusted_types, progress: as for `recover`.
    """
    require_number("tolerance", tolerance, minimum=0.0)
    require_number("threshold", threshold)
    require_count("budget", budget, minimum=4)
    require_count("seed", seed, minimum=0)
    tolerance, threshold = (None if value is None else float(value) for value in (tolerance, threshold))
    id_column = ids if isinstance(ids, str) else None
    sources = [open_source(argument, answer, id_column, per_record, trusted_types) for argument in (a, b)]
    if table := find_scored_table(sources):
        ids, frame_index = table.ids if id_column or ids is None else ids, table.rows.index
        inputs = inputs.drop(columns=id_column, errors="ignore") if id_column and is_frame(inputs) else inputs
    else:
        sources = [source.copy_with(answer) if answer and isinstance(source, Target) else source for source in sources]
        inputs, ids, frame_index = _split_ids(inputs, ids)
    answer = answer or _find_shared_answer_path(sources)
    schema = resolve_shared_schema(sources, inputs, answer)
    given = GivenRows.from_schema(schema, ids, frame_index)
    if rows_only and not len(given.rows):
        raise InputError("rows_only compares on supplied rows, and there are none. Give rows (--data), not a schema.")
    if link is not None and not any(isinstance(source, Path) for source in sources):
        raise InputError("link applies to a documented model, and neither side is one. Leave it out.")
    sides = _open_sides(sources, schema, link, answer, progress)  # an invalid stored side costs no query
    with lock_directory(out, resume) as directory, ExitStack() as stack:
        if directory is not None and not resume:
            _require_unused_directory(directory)
        for letter, side in zip("ab", sides, strict=True):
            if isinstance(side, LiveSide):
                stack.enter_context(closing(side)).directory = directory and directory / letter
                side.open_log(schema, given.compute_digest() if directory else "", resume)
        if (resolved_schema := _resolve_spellings(sides, schema, budget, resume)) != schema:
            stored_sides = _open_sides(sources, resolved_schema, link, answer, progress)
            sides = [side if isinstance(side, LiveSide) else new for side, new in zip(sides, stored_sides, strict=True)]
            given = GivenRows.from_schema(resolved_schema, ids, frame_index)
        rng = np.random.default_rng([seed, 1])
        scorer = Scorer(sides, resolved_schema, tolerance, threshold, budget and int(budget), rng)
        comparator = Comparator(scorer, int(seed), bool(rows_only))
        comparator.run_steps(given.rows)
        options = filter_explicit_options(
            tolerance=tolerance,
            threshold=threshold,
            rows_only=bool(rows_only),
            link=link,
            answer=answer,
            per_record=bool(per_record),
            ids=None if given.ids is None else given.ids.name,
        )
        for source in sources:
            options |= source.get_options() if isinstance(source, Target) else {}
        comparison = build_comparison(
            comparator, given, Settings(budget=scorer.budget, seed=int(seed), options=options)
        )
        if directory is not None:
            write_comparison(directory, comparison)
    return comparison


def _find_shared_answer_path(sources: Sequence[Source]) -> str | None:
    paths = {source.answer_path for source in sources if isinstance(source, Target)}
    return paths.pop() if len(paths) == 1 else None


def _split_ids(inputs: Any, ids: Any) -> tuple[Any, Any, Any]:
    """Return `inputs` without the identifier column, the identifiers, and the index of a DataFrame."""
    if isinstance(ids, str):
        if not is_frame(inputs):
            raise InputError("ids names a column, but inputs is not a DataFrame. Pass one identifier for each row.")
        inputs, ids = split_id_column(inputs, ids)
    return inputs, ids, inputs.index if is_frame(inputs) else None


def _open_sides(
    sources: Sequence[Source], schema: Schema, link: str | None, answer: str | None, progress: Listener | None
) -> list[Side]:
    table = find_scored_table(sources)
    return [
        LiveSide(source.name, "live", path=source.source_path, target=source, progress=progress)
        if isinstance(source, Target)
        else read_stored_side(source, schema, link, source is table, answer)
        for source in sources
    ]


def _resolve_spellings(sides: Sequence[Side], schema: Schema, budget: int | None, resume: bool) -> Schema:
    """Return the schema in the file's spellings if a live side needs them."""
    resolved = replace(schema, spellings={})
    for side in sides:
        if isinstance(side, LiveSide):
            resolution = side.resolve_spellings(schema, budget and budget // 2, resume)
            if resolution.notes:
                schema = resolved = resolution.schema
    return resolved


def _require_unused_directory(directory: Path) -> None:
    if (directory / COMPARISON_FILE).exists():
        raise InputError(
            f"{directory} already holds a comparison, which is never overwritten. "
            "Pass another directory as out (--out)."
        )
    run_directory.require_unused_directory(directory)
