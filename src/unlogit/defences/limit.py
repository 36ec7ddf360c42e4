"""The defence that limits the total number of rows answered."""

import threading
from typing import Any

from unlogit.defences.outputs import Predict
from unlogit.observation.options import require_count
from unlogit.utils.errors import UnlogitError

DEFAULT_QUOTA = 1000


class QuotaExceededError(UnlogitError):
    """A call would exceed the client's quota."""


def quota(predict: Predict, limit: int = DEFAULT_QUOTA) -> Predict:
    """Answer at most `limit` rows in total, across all batches. Create one wrapper per client and period."""
    require_count("quota", limit)
    used_row_count, lock = 0, threading.Lock()

    def predict_defended(rows: Any) -> Any:
        nonlocal used_row_count
        row_count = rows.shape[0] if hasattr(rows, "shape") else len(rows)
        with lock:
            if used_row_count + row_count > limit:
                raise QuotaExceededError(
                    f"The quota of {limit:,} rows has {limit - used_row_count:,} left; {row_count:,} were requested."
                )
            used_row_count += row_count
        return predict(rows)

    return predict_defended
