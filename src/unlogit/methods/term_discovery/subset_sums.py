"""Several probes of an additive target in one row.

Each probe has a few likely effects, and the row's effect is decoded as a sum of those. Where no sum matches, half of
the probes are queried again and the other half follows by subtraction. So a shared row never costs an extra query.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from unlogit.utils.arrays import Codes, Floats

# Each probe doubles the sums that a row's effect is compared with.
MAX_PROBES_PER_ROW = 8

# Returns each row's effect, or NaN if it has no answer, and the error of that effect.
type EffectQuery = Callable[[Codes], tuple[Floats, Floats]]
type Measurement = Callable[[Floats, Sequence[Sequence[Probe]], EffectQuery], dict[Probe, Effect]]


@dataclass(frozen=True, eq=False)
class Probe:
    # By input: the value that replaces the anchor's.
    changes: Mapping[int, float]
    likely_effects: tuple[float, ...]


class Effect(NamedTuple):
    value: float
    error: float


_UNKNOWN = Effect(math.nan, 0.0)


def group_probes(probes: Iterable[Probe], max_size: int, pairs: Collection[tuple[int, int]] = ()) -> list[list[Probe]]:
    """Return groups whose effects add up, given that only `pairs` of inputs interact."""
    queues = defaultdict[tuple[int, ...], list[Probe]](list)
    for probe in probes:
        queues[tuple(probe.changes)].append(probe)

    def are_additive(first: Probe, second: Probe) -> bool:
        shared = first.changes.keys() & second.changes.keys()
        own, others = first.changes.keys() - shared, second.changes.keys() - shared
        is_coupled = any(
            (left in own and right in others) or (right in own and left in others) for left, right in pairs
        )
        return not is_coupled and all(first.changes[index] == second.changes[index] for index in shared)

    groups = list[list[Probe]]()
    while nonempty_queues := sorted(filter(None, queues.values()), key=len, reverse=True):
        groups.append(group := list[Probe]())
        for queue in nonempty_queues:
            if len(group) < max_size and all(are_additive(queue[-1], other) for other in group):
                group.append(queue.pop())
    return groups


def measure_effects(
    anchor: Floats, groups: Sequence[Sequence[Probe]], query_effects: EffectQuery
) -> dict[Probe, Effect]:
    """Return the effect of each probe that was answered. The effects within each of `groups` must add up."""
    effects = dict[Probe, Effect]()
    # The probes to query, the others of their group, and the effect of both together.
    pending: list[tuple[Sequence[Probe], Sequence[Probe], Effect]] = [(group, (), _UNKNOWN) for group in groups]
    while pending:
        queried, pending = (
            zip(pending, _query_groups(anchor, [item[0] for item in pending], query_effects), strict=True),
            [],
        )
        for (probes, others, total), measured in queried:
            deduced = Effect(total.value - measured.value, total.error + measured.error)
            for group, effect in [(probes, measured), (others, deduced)][: 2 if others else 1]:
                if (match := _match_effects(group, effect)) is not None:
                    effects.update(
                        (probe, Effect(value, effect.error)) for probe, value in zip(group, match, strict=True)
                    )
                elif math.isnan(effect.value):
                    pending += [((probe,), (), _UNKNOWN) for probe in group if len(group) > 1 or group is others]
                elif len(group) == 1:
                    effects[group[0]] = effect
                else:
                    pending.append((group[: len(group) // 2], group[len(group) // 2 :], effect))
    return effects


def measure_in_chains(
    anchor: Floats, groups: Sequence[Sequence[Probe]], query_effects: EffectQuery
) -> dict[Probe, Effect]:
    """As `measure_effects`, but cheaper where about half of the probes have an unlikely effect.

    A group's first probe is queried with each other in turn. Once any two of them have likely effects, they agree on
    the first one's effect, which gives all so far with one query to spare.
    """
    effects, unanswered = dict[Probe, Effect](), list[Probe]()
    # Each chain's probes, and the effects of its first one together with the second, the third and so on.
    chains = [(group, list[Effect]()) for group in groups]
    while chains:
        links = [[probes[0], *probes[len(totals) + 1 :][:1]] for probes, totals in chains]
        queried, chains = zip(chains, links, _query_groups(anchor, links, query_effects), strict=True), []
        for (probes, totals), link, total in queried:
            if math.isnan(total.value):
                unanswered += probes
                continue
            totals += [total] * (len(link) - 1)
            if (first := total if len(link) == 1 else _find_agreed_effect(probes, totals)) is None:
                chains.append((probes, totals))
                continue
            others = (Effect(item.value - first.value, item.error + first.error) for item in totals)
            effects.update(zip(probes, (first, *others), strict=False))
            chains += [(rest, [])] if (rest := probes[len(totals) + 1 :]) else []
    return effects | measure_effects(anchor, [[probe] for probe in unanswered], query_effects)


def _find_agreed_effect(probes: Sequence[Probe], totals: list[Effect]) -> Effect | None:
    """Return the one effect of the first probe that follows both from the last total and from another, or None."""
    implied = [total.value - np.array(probe.likely_effects) for probe, total in zip(probes[1:], totals, strict=False)]
    latest, error = implied.pop(), 2 * max(total.error for total in totals)
    earlier = np.concatenate([probes[0].likely_effects, *implied])
    matches = latest[(np.abs(latest[:, None] - earlier) <= error).any(axis=1)]
    return Effect(float(matches[0]), error / 2) if len(matches) == 1 else None


def _query_groups(anchor: Floats, groups: Sequence[Sequence[Probe]], query_effects: EffectQuery) -> list[Effect]:
    rows = np.tile(anchor, (len(groups), 1))
    for row_index, group in enumerate(groups):
        for probe in group:
            rows[row_index, list(probe.changes)] = list(probe.changes.values())
    values, errors = query_effects(rows)
    return list(map(Effect, values.tolist(), errors.tolist(), strict=True))


def _match_effects(probes: Sequence[Probe], effect: Effect) -> list[float] | None:
    """Return the one choice of likely effects that sums to `effect`, or None."""
    sums = np.asarray(reduce(np.add.outer, (np.array(probe.likely_effects) for probe in probes)))
    matches = np.argwhere(np.abs(sums - effect.value) <= effect.error * np.sqrt(1 + len(probes)))
    if len(matches) != 1:
        return None
    return [probe.likely_effects[index] for probe, index in zip(probes, matches[0].tolist(), strict=True)]
