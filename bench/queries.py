"""Error for a number of queries, beside the published methods and the information limit."""

from statistics import median

import numpy as np
import statsmodels.api as sm
from scipy.optimize import minimize_scalar
from scipy.special import expit, gammaln

import unlogit
from bench import baselines
from bench.cases import (
    NOISE_SIGMA,
    SEEDS,
    build_box_examples,
    build_table_row,
    build_target,
    compute_agreement,
    compute_relative_error,
    get_weights,
    time_call,
    train_cancer_pipeline,
    train_classifier,
)

# (model, answer kind, budget, maximum error). `wine` and other splits were not used for tuning.
CASES = (
    ("cancer", "full", 31, 1e-12),
    ("digits", "full", 65, 1e-12),
    ("cancer", "2 decimals", 400, 1e-4),
    ("cancer", "2 decimals", 650, 1e-6),
    ("digits", "2 decimals", 1600, 2e-3),
    ("cancer", "labels", 450, 1e-3),
    ("cancer", "labels", 800, 1e-6),
    ("cancer", "noise", 2000, 6e-3),
    ("wine", "2 decimals", 300, None),
    ("wine", "labels", 500, None),
)
# For a case that states no maximum error: the relative error of an all-zero model.
DEFAULT_MAX_ERROR = 1


def recover_with_budget(model, kind, budget, seed):
    """The tolerance is unattainable, so that only `budget` ends the run."""
    return unlogit.recover(
        build_target(model, kind, seed), build_box_examples(model.coef_.shape[1]), budget, 1e-12, seed
    )


def get_baselines(model, kind):
    if kind != "labels":
        return {"equation solving": baselines.extract_by_equation_solving}
    binary = {"Lowd-Meek (leaves the domain)": baselines.extract_by_lowd_meek} if len(model.coef_) == 1 else {}
    return {"adaptive retraining": baselines.extract_by_adaptive_retraining, **binary}


def compute_baseline_errors(model, kind, budget):
    return {
        name: median(
            compute_relative_error(
                method(build_target(model, kind, seed), model.coef_.shape[1], budget, np.random.default_rng(seed)),
                model,
                kind == "labels",
            )
            for seed in SEEDS
        )
        for name, method in get_baselines(model, kind).items()
    }


def format_information_limit(model, kind, budget):
    """Describe the information-theoretic limit for any method at this `budget`."""
    weights = get_weights(model)
    score_count, column_count = max(len(weights) - 1, 1), weights.shape[1]
    if kind == "full":
        return f"{column_count} queries"
    if kind == "noise":
        return f"{compute_cramer_rao_bound(weights, budget):.1e} (Cramér-Rao)"
    if kind != "labels":
        return "none stated"
    # The labels split the sphere of directions into at most K^budget cells; the best cells are caps.
    free_parameter_count = score_count * column_count - 1
    log_sphere_ratio = (
        np.log(2 * np.sqrt(np.pi)) + gammaln(free_parameter_count / 2 + 1) - gammaln((free_parameter_count + 1) / 2)
    )
    cap_radius = np.exp((log_sphere_ratio - budget * np.log(score_count + 1)) / free_parameter_count)
    return f"{cap_radius:.1e} (log₂ K bits a label)"


def compute_cramer_rao_bound(weights, budget):
    """For corners of the box at the best pair of scores ±s: the error across the weights, and along them."""
    weight_norm = np.linalg.norm(weights)

    def compute_variance(s):
        return NOISE_SIGMA**2 / budget / (expit(s) * expit(-s)) ** 2 * ((weights.size - 1) / weight_norm**2 + 1 / s**2)

    return np.sqrt(minimize_scalar(compute_variance, bounds=(0.1, 3)).fun)


def run_benchmark():
    for name, kind, budget, max_error in CASES:
        model = train_classifier(name)
        runs = [time_call(lambda seed=seed: recover_with_budget(model, kind, budget, seed)) for seed in SEEDS]  # noqa: B023
        median_error = median(compute_relative_error(result.model, model, kind == "labels") for result, _ in runs)
        held_out_models = [train_classifier(name, split=1 + seed) for seed in SEEDS[: 2 if name == "digits" else None]]
        held_out_error = median(
            compute_relative_error(recover_with_budget(held_out, kind, budget, 9).model, held_out, kind == "labels")
            for held_out in held_out_models
        )
        baseline_text = "; ".join(
            f"{baseline} {value:.1e}" for baseline, value in compute_baseline_errors(model, kind, budget).items()
        )
        yield build_table_row(
            f"{name}, {kind}, {budget:,} queries",
            "" if max_error is None else f"{max_error:.0e}",
            f"**{median_error:.1e}** in {median(seconds for _, seconds in runs):.2f} s; "
            f"other splits {held_out_error:.1e}; {baseline_text}; "
            f"limit {format_information_limit(model, kind, budget)}",
            max_error and max(median_error, held_out_error) <= max_error,
        )
    yield measure_digits_agreement()
    yield from measure_queries_to_verdict()


def measure_digits_agreement():
    model = train_classifier("digits")
    agreement = median(
        compute_agreement(recover_with_budget(model, "labels", 8000, seed).model, model) for seed in SEEDS
    )
    baseline_agreement = compute_agreement(
        baselines.extract_by_adaptive_retraining(model.predict, 64, 8000, np.random.default_rng(0)), model
    )
    held_out_models = [train_classifier("digits", split) for split in (1, 2, 3)]
    held_out_agreement = median(
        compute_agreement(recover_with_budget(held_out, "labels", 3500, 9).model, held_out)
        for held_out in held_out_models
    )
    measured = (
        f"**{agreement:.3%}**; other splits {held_out_agreement:.2%} at 3,500 queries; "
        f"adaptive retraining {baseline_agreement:.2%} (one run)"
    )
    return build_table_row("digits, labels, 8,000 queries", "99.9% agreement", measured, agreement >= 0.999)


def measure_queries_to_verdict():
    """Count the queries until the verdict `recovered`, with every option at its default."""
    pipeline, rows, raw_weights = train_cancer_pipeline()
    cancer, digits = train_classifier("cancer"), train_classifier("digits")
    data = sm.datasets.fair.load_pandas().data
    inputs, probit = data.drop(columns="affairs"), sm.families.Binomial(sm.families.links.Probit())
    glm = sm.GLM((data.affairs > 0).astype(float), sm.add_constant(inputs), family=probit).fit()
    direction = get_weights(cancer) / np.abs(cancer.coef_).max()
    cases = (
        ("cancer, full", cancer, build_box_examples(30), get_weights(cancer), 65, 1e-12),
        ("digits, full", digits, build_box_examples(64), get_weights(digits), 99, 1e-12),
        (
            "statsmodels probit",
            lambda x: glm.predict(sm.add_constant(x, has_constant="add")),
            inputs,
            glm.params,
            73,
            1e-9,
        ),
        ("cancer in raw units behind a scaler", pipeline, rows, raw_weights, 100, None),
        ("the same through float32 (ONNX Runtime)", build_onnx_target(pipeline, rows), rows, raw_weights, 150, None),
        (
            "cancer, 2 decimals",
            build_target(cancer, "2 decimals"),
            build_box_examples(30),
            get_weights(cancer),
            None,
            None,
        ),
        ("cancer, labels", cancer.predict, build_box_examples(30), direction, None, None),
    )
    for case, target, examples, truth, max_query_count, max_error in cases:
        results = [unlogit.recover(target, examples, seed=seed) for seed in SEEDS]
        query_count = median(result.queries for result in results)
        median_error = median(
            np.linalg.norm(result.model.weights - np.asarray(truth)) / np.linalg.norm(truth) for result in results
        )
        verdicts = {result.verdict.value for result in results}
        requirement = "" if max_query_count is None else f"{max_query_count} queries"
        if max_error is not None:
            requirement += f", {max_error:.0e}"
        is_accurate = median_error <= (DEFAULT_MAX_ERROR if max_error is None else max_error)
        yield build_table_row(
            f"{case}, checked",
            requirement,
            f"**{query_count} queries**, error {median_error:.1e}, {'/'.join(verdicts)}, link {results[0].model.link}",
            max_query_count and query_count <= max_query_count and is_accurate and verdicts == {"recovered"},
        )


def build_onnx_target(pipeline, rows):
    from onnxruntime import InferenceSession
    from skl2onnx import to_onnx

    session = InferenceSession(
        to_onnx(pipeline, rows[:1].astype(np.float32), options={"zipmap": False}).SerializeToString()
    )
    return lambda x: session.run(["probabilities"], {"X": x.astype(np.float32)})[0]
