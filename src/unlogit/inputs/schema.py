"""A model's inputs, their types and ranges, and the constraints between them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from unlogit.inputs.examples import InferredFields, describe_examples
from unlogit.inputs.input import Container, Input, Label, check_input_count
from unlogit.inputs.special_values import MAX_INPUT_COUNT, MIN_EXAMPLE_COUNT, find_special_values, sample_evenly
from unlogit.inputs.text import DEFAULT_TOKEN_PATTERN, Splitter
from unlogit.utils.arrays import Codes, Floats, Mask
from unlogit.utils.errors import InputError, shorten_repr

# The error allowed in an equality, relative to the sum of its terms' magnitudes: some 500 float64 roundoffs.
_EQUALITY_TOLERANCE = 1e-13

# By input name: each spelling in the user's file, most frequent first, mapped to the level that it denotes.
type Spellings = Mapping[str, Mapping[str, Label]]


@dataclass(frozen=True)
class Constraint:
    """Σ weight × input ≤ `at_most`. HDL 20 below the total: `Constraint({"hdl": 1, "total": -1}, -20)`."""

    weights: Mapping[str, float]
    at_most: float = 0.0


@dataclass(frozen=True)
class Schema:
    """The domain. Every query lies inside it, and reaches the target in the given `container`.

    For "text", the inputs are the candidate terms, and a row's codes are their counts.
    """

    inputs: Sequence[Input]
    constraints: Sequence[Constraint] = ()
    container: Container = "frame"
    # The example rows as codes (or as the sparse matrix or texts given). They guide the first queries; never stored.
    examples: Any = field(default=None, compare=False, repr=False)
    # A zero-row slice of the examples, which carries their exact labels, dtypes and sparse format.
    template: Any = field(default=None, compare=False, repr=False)
    # How a text is split into the terms that the inputs name.
    splitter: Splitter = field(default=Splitter(), repr=False)
    # For the inputs whose levels are spelled differently in a file. A run detects which spelling the target accepts.
    spellings: Spellings = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "inputs", tuple(self.inputs))
        object.__setattr__(self, "constraints", tuple(self.constraints))
        check_input_count(len(self.inputs))
        if len(self.input_indices) < len(self.inputs):
            duplicate_names = [name for name, count in Counter(self.names).items() if count > 1]
            raise InputError(
                f"More than one input is named {shorten_repr(duplicate_names)}. Input names must be unique."
            )
        for constraint in self.constraints:
            for name in constraint.weights:
                if name not in self.input_indices or self[name].kind == "categorical":
                    raise InputError(f"A constraint uses {name!r}, which is not a numeric input. Correct it.")

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, name: str) -> Input:
        return self.inputs[self.input_indices[name]]

    @classmethod
    def from_examples(cls, rows: Any) -> Schema:
        """Infer names, types, ranges and levels from the example `rows`."""
        return infer_schema(rows)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(item.name for item in self.inputs)

    @cached_property
    def input_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def low(self) -> Floats:
        """Each input's least value, which may be a special one."""
        return np.array([min(item.low, *item.special) if item.special else item.low for item in self.inputs])

    @cached_property
    def high(self) -> Floats:
        return np.array([max(item.high, *item.special) if item.special else item.high for item in self.inputs])

    @cached_property
    def detached_values(self) -> dict[int, Floats]:
        """By input index: the special values outside the input's range. The values in between are not in the domain."""
        return {
            index: np.array(values)
            for index, item in enumerate(self.inputs)
            if item.special and (values := [value for value in item.special if not item.low <= value <= item.high])
        }

    @cached_property
    def continuous(self) -> Mask:
        return np.array([item.kind == "continuous" for item in self.inputs])

    @cached_property
    def categorical(self) -> Mask:
        return np.array([item.kind == "categorical" for item in self.inputs])

    @cached_property
    def may_be_missing(self) -> Mask:
        return np.array([item.missing for item in self.inputs])

    @cached_property
    def float32_mask(self) -> Mask:
        return np.array([item.dtype.lower() == "float32" for item in self.inputs])

    @cached_property
    def float16_mask(self) -> Mask:
        return np.array([item.dtype.lower() == "float16" for item in self.inputs])

    @cached_property
    def steps(self) -> Floats:
        return np.array([item.step for item in self.inputs], dtype=float)

    @cached_property
    def continuous_without_step(self) -> Mask:
        """The mask of the continuous inputs without a step, which can change by arbitrarily small amounts."""
        return self.continuous & np.equal(self.steps, 0)

    @property
    def dense_examples(self) -> Codes:
        """The example rows, or zero rows if they are sparse or texts."""
        return self.examples if isinstance(self.examples, np.ndarray) else np.empty((0, len(self)))

    @cached_property
    def inequalities(self) -> tuple[Floats, Floats]:
        """The constraints as `matrix @ row <= limits`."""
        matrix = np.zeros((len(self.constraints), len(self)))
        for row, constraint in zip(matrix, self.constraints, strict=True):
            row[[self.input_indices[name] for name in constraint.weights]] = list(constraint.weights.values())
        limits = np.array([float(constraint.at_most) for constraint in self.constraints])
        # Two opposite constraints form an equality, which floating-point sums meet only up to roundoff.
        keys = {(*row, limit) for row, limit in zip(matrix.tolist(), limits.tolist(), strict=True)}
        is_equality = [(*row, limit) in keys for row, limit in zip((-matrix).tolist(), (-limits).tolist(), strict=True)]
        magnitudes = np.abs(matrix) @ np.maximum(np.abs(self.low), np.abs(self.high)) if len(matrix) else 0.0
        return matrix, limits + _EQUALITY_TOLERANCE * magnitudes * np.array(is_equality)


def _add_special_values(inferred: InferredFields) -> list[Input]:
    examples = inferred.examples
    if not isinstance(examples, np.ndarray) or len(examples) < MIN_EXAMPLE_COUNT or examples.shape[1] > MAX_INPUT_COUNT:
        return inferred.inputs
    sample, numeric_kinds = sample_evenly(examples), ("continuous", "integer")
    return [
        replace(item, special=find_special_values(sample[:, index])) if item.kind in numeric_kinds else item
        for index, item in enumerate(inferred.inputs)
    ]


def infer_schema(rows: Any, token_pattern: str | None = None, lowercase: bool = True) -> Schema:
    """Return the schema of example rows in any container. A `Schema` is returned unchanged.

    The candidate words of texts are the matches of `token_pattern`, in lower case if `lowercase`.
    """
    splitter = Splitter(DEFAULT_TOKEN_PATTERN if token_pattern is None else token_pattern, bool(lowercase))
    schema = rows
    if not isinstance(rows, Schema):
        inferred = describe_examples(rows, splitter)
        used_splitter = splitter if inferred.container == "text" else Splitter()
        schema = Schema(
            _add_special_values(inferred), (), inferred.container, inferred.examples, inferred.template, used_splitter
        )
    if (token_pattern is not None or not lowercase) and (schema.container != "text" or schema.splitter != splitter):
        raise InputError("token_pattern and lowercase apply only to example texts. Pass a list of texts, or omit them.")
    return schema
