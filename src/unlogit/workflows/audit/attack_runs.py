"""Recording a simulated attack until it reaches the required agreement, stalls or times out."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from unlogit.results.result import Agreement
from unlogit.utils.errors import UnlogitError
from unlogit.verification.agreement import list_shares


class TracePoint(NamedTuple):
    """The agreement of the attacker's estimate after `query_count` queries."""

    query_count: int
    populations: Agreement

    @property
    def agreement(self) -> float:
        """The agreement on the population where it is lower."""
        return min(list_shares(self.populations))


# A lazy attack: each iteration runs one round.
type AttackRounds = Iterator[TracePoint]
type StopReason = Literal["reached", "timeout", "stalled"]


class DeadlineExceededError(Exception):
    pass


@dataclass(frozen=True)
class CpuDeadline:
    """A deadline in thread CPU time, so that the machine's load does not change an audit's result."""

    end_time: float

    @classmethod
    def from_seconds(cls, seconds: float) -> CpuDeadline:
        return cls(time.thread_time() + seconds)

    @property
    def remaining_seconds(self) -> float:
        return self.end_time - time.thread_time()

    def raise_if_expired(self, *_: object) -> None:
        """Arguments are ignored, so that this can be a `progress` callback."""
        if self.remaining_seconds <= 0:
            raise DeadlineExceededError


@dataclass(frozen=True)
class AttackRun:
    trace: tuple[TracePoint, ...]
    required_agreement: float
    stop_reason: StopReason

    @classmethod
    def from_rounds(cls, rounds: AttackRounds, required_agreement: float, deadline: CpuDeadline) -> AttackRun:
        trace: list[TracePoint] = []
        try:
            deadline.raise_if_expired()
            for point in rounds:
                trace.append(point)
                if point.agreement >= required_agreement:
                    return cls(tuple(trace), required_agreement, "reached")
                deadline.raise_if_expired()
        except DeadlineExceededError:
            return cls(tuple(trace), required_agreement, "timeout")
        except UnlogitError, np.linalg.LinAlgError:
            pass  # a solver failure is no evidence that the defence protects the model
        return cls(tuple(trace), required_agreement, "stalled")

    def find_min_query_count(self, agreement: float) -> int | None:
        return min((point.query_count for point in self.trace if point.agreement >= agreement), default=None)

    def find_max_agreement(self, max_query_count: float) -> float:
        return max((point.agreement for point in self.trace if point.query_count <= max_query_count), default=0.0)

    def merge_trace(self, other: AttackRun) -> AttackRun:
        """Return a run that has the lower query count of the two at every agreement."""
        return replace(self, trace=self.trace + other.trace)
