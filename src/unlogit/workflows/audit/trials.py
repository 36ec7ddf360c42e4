"""Each defence applied to the recovered model, paired with the informed attacker's best attack on it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unlogit import defences
from unlogit.defences.coarse_rows import DEFAULT_STEP_COUNT, compute_step_sizes, quantise_codes
from unlogit.defences.outputs import Predict
from unlogit.models.description import is_flexible
from unlogit.models.model import Model
from unlogit.models.terms import Terms
from unlogit.results.result import Result
from unlogit.utils.arrays import Floats
from unlogit.utils.display import round_significant
from unlogit.verification.agreement import EvaluationSet, is_high_dimensional, list_classes
from unlogit.verification.sampling import compute_cutoff
from unlogit.workflows.audit.attack_runs import AttackRounds, CpuDeadline, TracePoint
from unlogit.workflows.audit.attacker import ThreatModel, iterate_attacker_models, simulate_recovery
from unlogit.workflows.audit.deployment import Deployment
from unlogit.workflows.audit.lattice import Lattice
from unlogit.workflows.audit.learned_attacks import iterate_learned_copies
from unlogit.workflows.audit.reverse_sigmoid import MAX_INVERTIBLE_CLASSES, invert_inner_branch, iterate_inverted_models

NO_EXPLANATION_TRIAL = "explain:none"
_BAND_COUNT = 4
# The noise's standard deviation and the approximate rounding step, as fractions of the answer range.
_NOISE_FRACTION, _ROUNDING_STEP_FRACTION = 0.02, 0.01
_EXACT_METHOD = "Solves one equation for each coefficient."
_NOISY_METHOD = "Averages queries where the answer is most sensitive."
_QUANTISED_METHOD = "Queries where the answer is about to change by one step."


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    title: str
    predict: Predict
    threat_model: ThreatModel
    # The description of the attack.
    method: str
    # Replaces the default attack.
    custom_attack: Callable[[CpuDeadline], AttackRounds] | None = None
    # Whether every answer reveals the predicted class, so that the label-only attack also applies.
    reveals_label: bool = False
    # The name of a trial that poses the same problem. Their runs are pooled, so that sampling noise cannot rank them.
    equivalent_trial: str | None = None
    # `predict` followed by the row-wise inverse of the defence.
    inverted_predict: Predict | None = None


@dataclass(frozen=True, eq=False)
class AttackSimulator:
    """Builds the trials for the model of `evaluation_set`, and simulates an attacker who starts from `inputs`."""

    evaluation_set: EvaluationSet
    inputs: Any
    seed: int
    # `token_pattern` and `lowercase`, as the arguments of `recover`.
    tokeniser_options: Mapping[str, Any]

    @property
    def _true_model(self) -> Model:
        return self.evaluation_set.true_model

    def start_attack(self, trial: Trial, deadline: CpuDeadline, budget: int | None = None) -> AttackRounds:
        """`budget` limits the default attack on a model that is not high-dimensional."""
        if is_flexible(self._true_model):
            predict = trial.inverted_predict or trial.predict
            return iterate_learned_copies(self.evaluation_set, predict, trial.threat_model, self._create_rng(), budget)
        if trial.custom_attack is not None:
            return trial.custom_attack(deadline)
        predict, threat_model = trial.inverted_predict or trial.predict, trial.threat_model
        if is_high_dimensional(self._true_model):
            return self._attack_wide_model(predict, threat_model, deadline)
        terms, rng = self._true_model.terms, self._create_rng()
        return self._evaluate_models(
            iterate_attacker_models(self.evaluation_set, terms, predict, threat_model, rng, budget=budget)
        )

    def build_trials(self, deployment: Deployment, answer_description: str) -> list[Trial]:
        """Return the target as deployed, then each applicable defence as a replacement for the deployed one."""
        model, threat_model = self._true_model, deployment.threat_model
        if deployment.is_undefended:
            method = _EXACT_METHOD
        else:
            method = _NOISY_METHOD if threat_model.noise else _QUANTISED_METHOD
        title = f"As deployed ({'noisy' if threat_model.noise else answer_description})"
        trials = [Trial("deployed", title, deployment.predict, threat_model, method)]
        if model.family.output_kind == "labels":
            return trials + self._build_input_trials(deployment.predict, threat_model)
        predict = model.predict if model.family.output_kind == "numbers" else model.predict_proba
        if not deployment.is_undefended:
            trials.append(Trial("none", "No defence", predict, ThreatModel(), _EXACT_METHOD))
        return trials + self._build_output_trials(predict) + self._build_input_trials(predict, ThreatModel())

    def _build_output_trials(self, predict: Predict) -> list[Trial]:
        model, has_decisions = self._true_model, self.evaluation_set.has_decisions
        is_probability = model.family.output_kind == "probabilities"
        if is_probability:
            low, high = 0.0, 1.0
        else:
            output_lows, output_highs = self.evaluation_set.output_range
            low, high = round_significant(output_lows.min(), 3), round_significant(output_highs.max(), 3)
        if high <= low:
            return []
        decimals = int(np.clip(-round(math.log10(_ROUNDING_STEP_FRACTION * (high - low))), -15, 15))
        step, band_width = 10.0**-decimals, (high - low) / _BAND_COUNT
        threshold = self.evaluation_set.threshold
        is_threshold_on_band_edge = threshold is None or ((threshold - low) / band_width).is_integer()
        sigma = round_significant(_NOISE_FRACTION * (high - low), 1)
        unit_suffix = "%" if model.unit == 100 else ""
        fresh_predict = defences.fresh_noise(predict, sigma, self.seed + 1, clip=is_probability)
        keyed_predict = defences.keyed_noise(predict, sigma, self._create_rng().bytes(32), clip=is_probability)
        # Jitter in a continuous input draws new keyed noise, so fresh noise simulates it without hashing each row.
        can_jitter = model.schema.continuous.any()
        noise_threat_model = ThreatModel("noisy", noise="output", clipped_noise_sigma=sigma if is_probability else 0.0)
        return [
            Trial(
                f"round:{decimals}",
                f"Rounding to {step * model.unit:g}{unit_suffix}",
                defences.round_answers(predict, decimals),
                ThreatModel(f"rounded:{step:.20f}"),
                _QUANTISED_METHOD,
            ),
            *([self._build_confidence_trial(predict)] if is_probability else []),
            *([self._build_label_trial(predict)] if has_decisions else []),
            *(self._build_reverse_sigmoid_trials(predict) if is_probability else []),
            Trial(
                f"bands:{_BAND_COUNT}" if is_probability else f"bands:{_BAND_COUNT}:{low:g}:{high:g}",
                f"{_BAND_COUNT} coarse bands",
                defences.bands(predict, _BAND_COUNT, low, high),
                ThreatModel(f"rounded:{band_width:.20f}"),
                _QUANTISED_METHOD,
                reveals_label=has_decisions and len(model.weights) == 1 and is_threshold_on_band_edge,
            ),
            Trial(
                f"noise:{sigma:g}",
                f"Fresh noise (σ = {sigma * model.unit:g}{unit_suffix})",
                fresh_predict,
                noise_threat_model,
                _NOISY_METHOD,
            ),
            Trial(
                f"keyed-noise:{sigma:g}",
                f"Keyed noise (σ = {sigma * model.unit:g}{unit_suffix})",
                fresh_predict if can_jitter else keyed_predict,
                replace(noise_threat_model, is_keyed=not can_jitter),
                "Averages over nearby rows, never sending one twice.",
                equivalent_trial=f"noise:{sigma:g}" if can_jitter else None,
            ),
        ]

    def _build_confidence_trial(self, predict: Predict) -> Trial:
        model, has_decisions = self._true_model, self.evaluation_set.has_decisions
        classes = model.classes_.tolist()
        predict_top_class = defences.winner_only(predict, classes)

        def predict_both_classes(rows: Any) -> Floats:
            pairs = [(reply["label"] == classes[1], reply["confidence"]) for reply in predict_top_class(rows)]
            return np.array([(1 - p, p) if is_second_class else (p, 1 - p) for is_second_class, p in pairs])

        is_binary = len(classes) == 2 and len(model.weights) == 1
        return Trial(
            "confidence",
            "Winner's confidence only",
            predict_top_class,
            ThreatModel(),
            "Of two classes, one probability gives the other." if is_binary else "Fits the winners' probabilities.",
            reveals_label=has_decisions,
            inverted_predict=predict_both_classes if is_binary else None,
        )

    def _build_label_trial(self, predict: Predict) -> Trial:
        model, threshold = self._true_model, self.evaluation_set.threshold
        name, title = "labels", "Labels only"
        if threshold is not None:
            # The spec is in the unit of the answers, which is what a wrapper around the service receives.
            answer_threshold = f"{threshold * model.unit:.12g}"
            name, title = f"{name}:{answer_threshold}", f"{title} (threshold {answer_threshold})"
        cutoff = None if threshold is None else compute_cutoff(threshold)
        predict_label = defences.labels_only(predict, list_classes(model), cutoff)
        method = "Queries on the boundary between classes."
        return Trial(name, title, predict_label, ThreatModel("labels"), method)

    def _build_reverse_sigmoid_trials(self, predict: Predict) -> list[Trial]:
        if self._true_model.family.family == "ovr-unnormalised":  # its outputs do not sum to 1
            return []
        defended_predict, evaluation_set = defences.reverse_sigmoid(predict), self.evaluation_set
        is_inverted = is_flexible(self._true_model) and len(self._true_model.weights) == 1
        return [
            Trial(
                "reverse-sigmoid",
                "Reverse sigmoid",
                defended_predict,
                ThreatModel(),
                "Inverts it.",
                custom_attack=lambda deadline: self._attack_reverse_sigmoid(defended_predict, deadline),
                reveals_label=evaluation_set.has_decisions and evaluation_set.threshold is None,
                inverted_predict=(lambda rows: invert_inner_branch(defended_predict(rows))) if is_inverted else None,
            )
        ]

    def _build_input_trials(self, predict: Predict, threat_model: ThreatModel) -> list[Trial]:
        schema = self._true_model.schema
        is_coarsened = (schema.continuous & (schema.high > schema.low)) | (compute_step_sizes(schema) > 1)
        if schema.container == "text" or not is_coarsened.any():
            return []
        defended_predict = defences.coarse_inputs(predict, schema)
        return [
            Trial(
                f"coarse-inputs:{DEFAULT_STEP_COUNT}",
                f"Inputs coarsened to {DEFAULT_STEP_COUNT} steps",
                defended_predict,
                threat_model,
                "Sends only rows that coarsening leaves as they are.",
                custom_attack=lambda deadline: self._attack_coarse_inputs(defended_predict, threat_model, deadline),
            )
        ]

    def _attack_wide_model(self, predict: Predict, threat_model: ThreatModel, deadline: CpuDeadline) -> AttackRounds:
        """Yield one point, since the high-dimensional methods give no intermediate estimate."""
        result = self._run_recovery(predict, self.inputs, threat_model, deadline)
        yield TracePoint(result.queries, self.evaluation_set.measure_populations(result.model))

    def _attack_reverse_sigmoid(self, predict: Predict, deadline: CpuDeadline) -> AttackRounds:
        model = self._true_model
        if is_high_dimensional(model) and len(model.weights) == 1:
            yield from self._attack_wide_model(
                lambda rows: invert_inner_branch(predict(rows)), ThreatModel("float32"), deadline
            )
        elif not is_high_dimensional(model) and len(model.classes_) <= MAX_INVERTIBLE_CLASSES:
            yield from self._evaluate_models(
                iterate_inverted_models(model.terms, model.family, predict, self._create_rng())
            )

    def _attack_coarse_inputs(self, predict: Predict, threat_model: ThreatModel, deadline: CpuDeadline) -> AttackRounds:
        evaluation_set, terms, schema = self.evaluation_set, self._true_model.terms, self._true_model.schema
        lattice, rng = Lattice(schema), self._create_rng()
        if not terms.is_linear_in_inputs or schema.constraints:
            yield from self._evaluate_models(
                iterate_attacker_models(
                    evaluation_set, terms, predict, threat_model, rng, lambda rows: quantise_codes(schema, rows)
                )
            )
        elif not is_high_dimensional(self._true_model):
            lattice_models = iterate_attacker_models(
                evaluation_set, Terms.from_schema(lattice.schema), lattice.wrap_predict(predict), threat_model, rng
            )
            yield from self._evaluate_models(
                (query_count, lattice.convert_to_raw_units(model, terms)) for query_count, model in lattice_models
            )
        elif schema.container != "sparse":
            result = self._run_recovery(lattice.wrap_predict(predict), lattice.schema, threat_model, deadline)
            model = lattice.convert_to_raw_units(result.model, terms)
            yield TracePoint(result.queries, evaluation_set.measure_populations(model))

    def _evaluate_models(self, models: Iterator[tuple[int, Model]]) -> AttackRounds:
        for query_count, model in models:
            yield TracePoint(query_count, self.evaluation_set.measure_populations(model))

    def _run_recovery(self, predict: Predict, inputs: Any, threat_model: ThreatModel, deadline: CpuDeadline) -> Result:
        model = self._true_model
        options = {"family": model.family.family, "answer_kind": threat_model.answer_kind, "seed": self.seed}
        return simulate_recovery(predict, model, inputs, deadline, **self.tokeniser_options, **options)

    def _create_rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


def find_label_trial(trials: Sequence[Trial]) -> Trial | None:
    """Return the trial that replaces the answers with decisions."""
    label_trials = (
        item for item in trials if item.name.partition(":")[0] == "labels" or item.name == NO_EXPLANATION_TRIAL
    )
    return next(label_trials, None)
