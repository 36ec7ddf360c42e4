"""The interface between the oracle and a target."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from unlogit.answers.explanations.kinds import ExplanationOption
from unlogit.answers.identity import Identity
from unlogit.inputs.batch import Batch
from unlogit.inputs.input import Label
from unlogit.inputs.schema import Schema
from unlogit.observation.options import require_number
from unlogit.targets.rate_limiter import MIN_RATE, RateLimiter
from unlogit.utils.arrays import Ints


@dataclass(frozen=True, eq=False)
class Replies:
    """Replies to the batch's rows at `row_indices`: a numeric array, or one JSON-like value per row.

    If `refused`, the target rejected these rows though it answers others, and each value is its reason.
    """

    row_indices: Ints
    values: Any
    refused: bool = False


class Target(ABC):
    # Identifies the target in results and on resuming. It never holds a credential.
    name: str
    # The names of unnamed answer columns, where the target publishes them.
    classes: Sequence[Label] = ()
    # The user's path to the answer in a reply: a JMESPath, or `re:` and a regular expression.
    answer_path: str | None = None
    # What the user states about the explanations beside the answer.
    explanation: ExplanationOption = ExplanationOption()
    rate_limiter: RateLimiter | None = None
    # The file that defines the target, where there is one and it is known.
    source_path: Path | None = None

    @abstractmethod
    def query_batch(self, schema: Schema, batch: Batch) -> Iterator[Replies]:
        """Yield replies as they arrive, in any order, each row once. Raise TargetError to abort."""

    def get_schema(self) -> Schema | None:
        """Return the schema of the inputs, if the target publishes it completely."""
        return None

    def restrict_schema(self, schema: Schema) -> Schema:
        """Return `schema` without the values that the target declares it would convert silently."""
        return schema

    def compute_identity(self, schema: Schema) -> Identity:
        """Return the digests that distinguish this target from others of the same name."""
        return Identity()

    def get_options(self) -> dict[str, str]:
        """Return the settings that a command needs beside `name` to repeat a run, such as {"cell age": "B2"}."""
        return {}

    def has_name(self, stored_name: str) -> bool:
        return stored_name == self.name

    def copy_with(self, answer_path: str | None = None, rate: float | None = None) -> Self:
        """Return a copy with these settings where they are given. `rate` is in requests or calls per second."""
        require_number("rate", None if rate == math.inf else rate, minimum=MIN_RATE)
        target = copy.copy(self)
        target.answer_path = answer_path or self.answer_path
        target.rate_limiter = self.rate_limiter if rate is None else RateLimiter(rate)
        return target

    def get_notes(self) -> list[str]:
        """Return notes for the user on the target's behaviour, such as retries."""
        return []

    def close(self) -> None:  # noqa: B027 - most targets hold nothing open
        """Release connections. The target may be used again afterwards."""
