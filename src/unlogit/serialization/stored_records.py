"""The nested records of the stored formats.

Their keys and defaults are the format. They repeat the fields of the classes in memory on purpose, so that renaming
a field or changing its default there cannot change what a stored run means.
"""

import math
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat

from unlogit.answers.answers import Layout
from unlogit.inputs.text import Splitter, Weighting
from unlogit.observation.observation_model import NoiseEstimate, ObservationModel
from unlogit.results.leak import Leak, LeakStatus
from unlogit.results.result import Agreement, Check, Settings
from unlogit.serialization.documents import StoredRecord, decode_value, encode_value


class CheckRecord(StoredRecord):
    rows: int
    uniform: int
    examples: int = 0

    @classmethod
    def from_check(cls, check: Check) -> Self:
        return cls(rows=check.rows, uniform=check.uniform_row_count, examples=check.example_row_count)

    def build_check(self) -> Check:
        return Check(self.rows, self.uniform, self.examples)


class AgreementRecord(StoredRecord):
    examples: float | None = Field(default=None, ge=0, le=1)
    domain: float | None = Field(default=None, ge=0, le=1)

    @classmethod
    def from_agreement(cls, agreement: Agreement) -> Self:
        return cls(examples=agreement.examples, domain=agreement.domain)

    def build_agreement(self) -> Agreement:
        return Agreement(self.examples, self.domain)


class LeakRecord(StoredRecord):
    kind: Literal["contributions", "gradient", "counterfactual", "reasons"] | None
    path: str
    status: LeakStatus
    replies: int
    entries: int
    attributed: bool
    queries: int | None
    scale: float | None

    def build_leak(self) -> Leak:
        return Leak(
            self.kind, self.path, self.status, self.replies, self.entries, self.attributed, self.queries, self.scale
        )


class NoiseRecord(StoredRecord):
    deviation: float
    on: Literal["output", "score"]

    @classmethod
    def from_noise(cls, noise: NoiseEstimate) -> Self:
        return cls(deviation=noise.deviation, on=noise.on)

    def build_noise(self) -> NoiseEstimate:
        return NoiseEstimate(self.deviation, self.on)


class ObservationRecord(StoredRecord):
    """An `ObservationModel` without its noise, which has its own key."""

    steps: tuple[PositiveFloat, ...] = ()
    first_decade: int = Field(default=0, ge=-400, le=400)
    rounding: Literal["nearest", "down", "up", "toward zero"] = "nearest"
    offset: float = 0.0
    float32: bool = False
    noise_limits: tuple[float, float] = (-math.inf, math.inf)

    @classmethod
    def from_observation_model(cls, model: ObservationModel) -> Self:
        return cls(
            steps=model.steps,
            first_decade=model.first_decade,
            rounding=model.rounding,
            offset=model.offset,
            float32=model.is_float32,
            noise_limits=model.noise_limits,
        )

    def build_observation_model(self, noise: NoiseEstimate | None) -> ObservationModel:
        return ObservationModel(
            self.steps, self.first_decade, self.rounding, self.offset, self.float32, noise, self.noise_limits
        )


class LayoutRecord(StoredRecord):
    shape: Literal["number", "columns", "label", "mapping", "confidence"] = "number"
    classes: tuple[str | int | float | bool, ...] = ()
    columns: int = 1
    percent: bool = False
    whole: bool = False
    keys: tuple[str, str] = ("label", "confidence")

    @classmethod
    def from_layout(cls, layout: Layout) -> Self:
        return cls(
            shape=layout.shape,
            classes=tuple(name.item() if isinstance(name, np.generic) else name for name in layout.classes),
            columns=layout.column_count,
            percent=layout.percent,
            whole=layout.is_integer,
            keys=layout.keys,
        )

    def build_layout(self) -> Layout:
        return Layout(self.shape, self.classes, self.columns, self.percent, self.whole, self.keys)


class SettingsRecord(StoredRecord):
    target: str = ""
    budget: int | None = None
    tolerance: float = 1e-3
    seed: int = 0
    options: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(
            target=settings.target,
            budget=settings.budget,
            tolerance=settings.tolerance,
            seed=settings.seed,
            options=encode_value(settings.options),
        )

    def build_settings(self) -> Settings:
        return Settings(self.target, self.budget, self.tolerance, self.seed, decode_value(self.options))


class WeightingRecord(StoredRecord):
    frequency: Literal["count", "binary", "sublinear"]
    norm: int = Field(ge=0, le=2)
    idf: list[float]

    @classmethod
    def from_weighting(cls, weighting: Weighting) -> Self:
        return cls(frequency=weighting.frequency, norm=weighting.norm, idf=weighting.idf.tolist())

    def build_weighting(self, term_count: int) -> Weighting:
        return Weighting(self.frequency, self.norm, np.array(self.idf).reshape(term_count))


class SplitterRecord(StoredRecord):
    token_pattern: str = r"(?u)\b\w\w+\b"
    lowercase: bool = True
    bigrams: bool = False
    skipped: tuple[str, ...] = ()

    @classmethod
    def from_splitter(cls, splitter: Splitter) -> Self:
        return cls(
            token_pattern=splitter.token_pattern,
            lowercase=splitter.lowercase,
            bigrams=splitter.bigrams,
            skipped=tuple(sorted(splitter.skipped)),
        )

    def build_splitter(self) -> Splitter:
        return Splitter(self.token_pattern, self.lowercase, self.bigrams, frozenset(self.skipped))
