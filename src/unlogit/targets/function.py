"""A Python function, or a fitted estimator's prediction method, as a target."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import LambdaType
from typing import Any, override

import numpy as np

from unlogit.answers.identity import Identity, compute_digest
from unlogit.answers.reply_parser import convert_to_replies
from unlogit.inputs.batch import Batch
from unlogit.inputs.input import Label
from unlogit.inputs.schema import Schema
from unlogit.models.model import Model
from unlogit.targets.interface import Replies, Target
from unlogit.targets.rate_limiter import RateLimiter
from unlogit.utils.arrays import Ints
from unlogit.utils.errors import TargetError, shorten_repr

# A target that called sys.exit(0) would otherwise end an audit as if its gate had passed.
_TARGET_EXCEPTIONS = (Exception, SystemExit)


class FunctionTarget(Target):
    """Calls `function` with a batch of rows or, if `per_record`, with one row at a time.

    A single row is a dict if the inputs are named, and a vector if they are not.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        per_record: bool = False,
        name: str | None = None,
        classes: Sequence[Label] = (),
        rate_limiter: RateLimiter | None = None,
    ) -> None:
        self.rate_limiter = rate_limiter
        self._function, self._per_record, self.classes = function, per_record, classes
        owner = function if hasattr(function, "__qualname__") else type(function)
        self.name = name or f"{owner.__module__}:{owner.__qualname__}"
        self.source_path = _find_source_path(function)

    @override
    def query_batch(self, schema: Schema, batch: Batch) -> Iterator[Replies]:
        chunks = np.arange(len(batch))[:, None] if self._per_record else batch.iterate_chunks(schema)
        for row_indices in chunks:
            try:
                output = self._call_function(schema, batch.take_rows(row_indices))
            except _TARGET_EXCEPTIONS as error:
                yield from self._bisect_failure(schema, batch, row_indices, error)
            else:
                yield self._build_replies(schema, batch, row_indices, output)

    @override
    def compute_identity(self, schema: Schema) -> Identity:
        """Add a digest, since estimators of one class share a name, as do lambdas and models of one shape."""
        function, owner = self._function, getattr(self._function, "__self__", None)
        if isinstance(function, Model):
            return Identity({"model": compute_digest(function.weights.tobytes())})
        if isinstance(function, LambdaType) and function.__name__ == "<lambda>":
            code = function.__code__
            constants = [value for value in code.co_consts if isinstance(value, str | int | float)]
            return Identity({"target function": compute_digest(repr((code.co_names, constants)))})
        if hasattr(owner, "__sklearn_tags__"):
            import joblib

            with suppress(Exception):  # an estimator may have an unhashable attribute, such as a lambda
                return Identity({"estimator": compute_digest(str(joblib.hash(owner)))})
        return Identity({"estimator": None})

    def _call_function(self, schema: Schema, batch: Batch) -> Any:
        if self.rate_limiter is not None:
            self.rate_limiter.wait_for_turn()
        if not self._per_record:
            return self._function(batch.to_container(schema))
        return [
            self._function(
                batch.to_records(schema)[0] if schema.container == "frame" else batch.to_container(schema)[0]
            )
        ]

    def _build_replies(self, schema: Schema, batch: Batch, row_indices: Ints, output: Any) -> Replies:
        replies = convert_to_replies(output)
        if getattr(replies, "ndim", 1) == 0 and len(row_indices) == 1 and replies.dtype.kind in "fiu":
            replies = replies[None]  # a squeezed answer
        if getattr(replies, "ndim", 1) > 2 and np.sum(np.array(replies.shape[1:]) > 1) <= 1:
            replies = replies.reshape(len(replies), -1)
        if getattr(replies, "ndim", 1) not in (1, 2) or len(replies) != len(row_indices):
            raise TargetError(
                f"The target answered {len(row_indices)} rows with the wrong shape: {shorten_repr(output)}. It must "
                "return one answer per row. If it takes one record at a time, pass per_record=True (--per-record).",
                batch.take_rows(row_indices[:1]).to_records(schema)[0],
            )
        return Replies(row_indices, replies)

    def _bisect_failure(
        self, schema: Schema, batch: Batch, row_indices: Ints, error: BaseException
    ) -> Iterator[Replies]:
        """Bisect the failed rows down to one, yield the replies of the halves that succeed, and raise TargetError."""
        while len(row_indices) > 1:
            first_half, second_half = np.array_split(row_indices, 2)
            try:
                output = self._call_function(schema, batch.take_rows(first_half))
            except _TARGET_EXCEPTIONS as half_error:
                row_indices, error = first_half, half_error
            else:
                yield self._build_replies(schema, batch, first_half, output)
                row_indices = second_half
        hint = "" if self._per_record else " If it takes one record at a time, pass per_record=True (--per-record)."
        raise TargetError(
            f"The target raised {type(error).__name__}: {str(error)[:500]}\n"
            f"Fix the target, or narrow the inputs to rows that it can answer.{hint}",
            batch.take_rows(row_indices).to_records(schema)[0],
        ) from error


def _find_source_path(function: Any) -> Path | None:
    """Return the module file of a plain function. That of a method or a callable object omits the fitted state."""
    if not inspect.isfunction(function) or not inspect.isfunction(function := inspect.unwrap(function)):
        return None
    path = Path(function.__code__.co_filename)
    return path if path.is_file() else None


def wrap_estimator(estimator: Any, name: str | None = None) -> FunctionTarget:
    """Only the prediction method is called; `classes_` only names the answer's columns."""
    method = "predict_proba" if hasattr(estimator, "predict_proba") else "predict"
    classes = getattr(estimator, "classes_", ()) if method == "predict_proba" else ()
    names = np.asarray(classes).tolist() if np.ndim(classes) == 1 else []
    return FunctionTarget(
        getattr(estimator, method), name=name or f"{type(estimator).__name__}.{method}", classes=names
    )
