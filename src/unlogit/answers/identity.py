"""Digests that distinguish targets of the same name, so that a run is never resumed on another model."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Identity:
    """`digests` has an entry for each part, such as "header x-model". A credential's is None, since it may change."""

    digests: Mapping[str, str | None] = field(default_factory=dict)
    # The digest of a request's body as version 1 of run.json defines it.
    version_1_digest: str | None = None

    def list_differences(self, other: Mapping[str, str | None]) -> list[str]:
        """Return the parts that differ from the digests `other`, but for those that are credentials in either."""
        pairs = {part: (self.digests.get(part, ""), other.get(part, "")) for part in (*self.digests, *other)}
        return [part for part, pair in pairs.items() if None not in pair and pair[0] != pair[1]]


def compute_digest(value: str | bytes) -> str:
    """Return 32 bits of the SHA-256: enough to notice a change, and too few to confirm a guess of a long secret."""
    return hashlib.sha256(value.encode(errors="replace") if isinstance(value, str) else value).hexdigest()[:8]
