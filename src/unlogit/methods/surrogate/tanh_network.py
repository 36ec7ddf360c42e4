"""A linear score plus a few tanh units, fitted to a smooth target by Levenberg-Marquardt."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from unlogit.utils.arrays import Floats, Ints

# The standard deviation of a new unit's argument, and that of its random part. Empirical.
_INITIAL_SPREAD, _INITIAL_NOISE = 0.7, 0.25
# The prior precisions of the linear part, the units' weights and their outputs. The second set keeps the units of an
# average from cancelling each other, which extrapolates badly. Empirical.
_PRECISIONS, _AVERAGE_PRECISIONS = (0.0, 1.0, 1.0), (1e4, 3.0, 1e3)
# A weight below this fraction of the largest changes no output by more than the fit's own error.
_NEGLIGIBLE_FRACTION = 1e-7
_MIN_DAMPING, _MAX_DAMPING = 1e-12, 1e3


@dataclass(frozen=True, eq=False)
class TanhNetwork:
    """score = matrix · linear + tanh(matrix · hiddenᵀ) · output, where the matrix's first column is all ones."""

    linear: Floats
    hidden: Floats
    output: Floats
    # Whether the units are expected to be similar logistic regressions with equal shares.
    is_average: bool = False

    @classmethod
    def initialise_near(cls, matrix: Floats, linear: Floats, unit_count: int, rng: np.random.Generator) -> TanhNetwork:
        """Return the score `linear`, with units of no effect that bend across its range."""
        hidden = _INITIAL_SPREAD * (
            linear / ((matrix @ linear).std() or 1.0) + 2 * _sample_noise(matrix, unit_count, rng)
        )
        hidden[:, 0] += rng.normal(0, _INITIAL_SPREAD, unit_count) - (matrix @ hidden.T).mean(axis=0)
        return cls(linear, hidden, np.zeros(unit_count))

    @classmethod
    def initialise_average(
        cls, matrix: Floats, logits: Floats, unit_count: int, rng: np.random.Generator
    ) -> TanhNetwork:
        """Return an average of logistic regressions with weights near `logits`: expit(z) = (1 + tanh(z / 2)) / 2."""
        hidden = logits / 2 + _sample_noise(matrix, unit_count, rng)
        return cls(np.eye(1, len(logits))[0] / 2, hidden, np.full(unit_count, 0.5 / unit_count), True)

    def compute_scores(self, matrix: Floats) -> Floats:
        return np.asarray(matrix @ self.linear + np.tanh(matrix @ self.hidden.T) @ self.output)

    def compute_jacobian(self, matrix: Floats) -> Floats:
        activations = np.tanh(matrix @ self.hidden.T)
        hidden_columns = ((1 - activations**2) * self.output)[:, :, None] * matrix[:, None, :]
        return np.hstack([matrix, hidden_columns.reshape(len(matrix), -1), activations])

    def fit_scores(self, matrix: Floats, scores: Floats, weights: Floats, step_count: int) -> TanhNetwork:
        """Minimise Σ (weight × error)², plus a penalty on the units that falls with the error."""
        network, damping = self, 1e-4

        def compute_residuals(trial: TanhNetwork) -> Floats:
            return weights * (scores - trial.compute_scores(matrix))

        for _ in range(step_count):
            residuals, parameters = compute_residuals(network), network._flatten_parameters()
            jacobian = network.compute_jacobian(matrix) * weights[:, None]
            means, precisions = network._build_prior()
            penalties = np.mean(residuals**2) * precisions
            gram, gradient = jacobian.T @ jacobian, jacobian.T @ residuals - penalties * (parameters - means)
            cost, scale = residuals @ residuals + penalties @ (parameters - means) ** 2, weights @ weights
            while True:
                factor = linalg.cho_factor(gram + np.diag(penalties + damping * scale), check_finite=False)
                step = linalg.cho_solve(factor, gradient, check_finite=False)
                # Geodesic acceleration (Transtrum and Sethna 2012) follows the cost's narrow, curved valleys.
                forward, backward = (
                    compute_residuals(network._replace_parameters(parameters + h * step)) for h in (0.1, -0.1)
                )
                curvature = (forward + backward - 2 * residuals) / 0.01
                updated = parameters + step + linalg.cho_solve(factor, jacobian.T @ curvature, check_finite=False) / 2
                trial = network._replace_parameters(updated)
                if np.sum(compute_residuals(trial) ** 2) + penalties @ (updated - means) ** 2 < cost:
                    network, damping = trial, max(damping / 4, _MIN_DAMPING)
                    break
                if (damping := damping * 4) > _MAX_DAMPING:
                    return network
        return network

    def prune_weights(self) -> TanhNetwork:
        """Drop the units and zero the slopes that the fit has left at roundoff."""
        min_size = _NEGLIGIBLE_FRACTION * np.abs(np.r_[self.linear[1:], self.output]).max()
        is_kept = np.abs(self.output) >= min_size
        linear = np.where(np.abs(self.linear) < min_size, 0.0, self.linear)
        return TanhNetwork(linear, self.hidden[is_kept], self.output[is_kept])

    def select_uncertain_rows(
        self, matrix: Floats, weights: Floats, pool: Floats, pool_weights: Floats, count: int
    ) -> Ints:
        """Return the indices of the rows of `pool` whose outputs the rows of `matrix` determine least."""
        jacobian = self.compute_jacobian(matrix) * weights[:, None]
        gram = jacobian.T @ jacobian
        root = linalg.cholesky(gram + 1e-10 * np.trace(gram) / len(gram) * np.eye(len(gram)), lower=True)
        whitened = linalg.solve_triangular(root, self.compute_jacobian(pool).T * pool_weights, lower=True)
        return np.argsort(-np.linalg.norm(whitened, axis=0))[:count]

    def _build_prior(self) -> tuple[Floats, Floats]:
        """Return each parameter's prior mean and precision."""
        sizes, unit_count = [len(self.linear), self.hidden.size, len(self.output)], len(self.output)
        if not self.is_average:
            return np.zeros(sum(sizes)), np.repeat(_PRECISIONS, sizes)
        mean_units = np.tile(self.hidden.mean(axis=0), unit_count)
        means = np.r_[0.5, np.zeros(sizes[0] - 1), mean_units, np.full(unit_count, 0.5 / unit_count)]
        return means, np.repeat(_AVERAGE_PRECISIONS, sizes)

    def _flatten_parameters(self) -> Floats:
        return np.r_[self.linear, self.hidden.ravel(), self.output]

    def _replace_parameters(self, parameters: Floats) -> TanhNetwork:
        linear, hidden, output = np.split(parameters, [len(self.linear), len(self.linear) + self.hidden.size])
        return replace(self, linear=linear, hidden=hidden.reshape(self.hidden.shape), output=output)


def _sample_noise(matrix: Floats, unit_count: int, rng: np.random.Generator) -> Floats:
    """Return random weights whose scores have mean 0 and the standard deviation `_INITIAL_NOISE`."""
    noise = rng.normal(size=(unit_count, matrix.shape[1]))
    noise *= _INITIAL_NOISE / ((matrix @ noise.T).std(axis=0)[:, None] + 1e-12)
    noise[:, 0] -= (matrix @ noise.T).mean(axis=0)
    return noise
