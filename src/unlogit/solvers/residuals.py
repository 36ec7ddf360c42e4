"""Residual diagnostics of a noisy fit: the lack-of-fit test, and the width of the confidence intervals."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from unlogit.utils.arrays import Floats, Ints

# Below the documented 1%, since the same answers also selected the hypothesis and the queries. Empirical.
_NON_COVERAGE_RATE = 0.003
# The probability that one lack-of-fit test refutes the true hypothesis.
_SIGNIFICANCE_LEVEL = 2e-5
# E[v²] / E[v]² for the variance v of a pair of repeats under normal noise of constant variance.
_NORMAL_KURTOSIS = 3
# Safety factor on the variance of rounding, which repeats of one row do not reveal. Empirical.
_ROUNDING_VARIANCE_FACTOR = 2
# Floor on 1 − leverage in the sandwich estimate (HC3), so that one residual cannot dominate it. Empirical.
_MIN_LEVERAGE_COMPLEMENT = 0.05
# The largest variance ratio is discounted by this many of its standard errors, √(2 / rows). Empirical.
_VARIANCE_RATIO_STANDARD_ERRORS = 4
# Reported weights per free parameter, counting raw intercepts and a softmax's first class. Empirical.
_REPORTED_PER_PARAMETER = 1.25


@dataclass(frozen=True, eq=False)
class Residuals:
    values: Floats
    # The row index of each residual, in ascending order.
    rows: Ints
    # Each residual's whitened gradient in the parameters: the squared norms are the leverages.
    gradients: Floats
    # The number of independent values minus the number of parameters.
    degrees_of_freedom: float

    @property
    def variance(self) -> float:
        return max(float(self.values @ self.values) / max(self.degrees_of_freedom, 1), 1e-200)

    @property
    def leverage(self) -> Floats:
        return np.asarray(np.sum(self.gradients**2, axis=1))

    def has_lack_of_fit(self, groups: Ints, rounding_variance: float) -> bool:
        """The F test of the mean residuals of repeats (equal `groups`) against their within-group variance."""
        _, group_indices, counts = np.unique(groups, return_inverse=True, return_counts=True)
        means = np.bincount(group_indices, self.values) / counts
        within_variances = np.bincount(group_indices, (self.values - means[group_indices]) ** 2)[counts > 1] / (
            counts[counts > 1] - 1
        )
        is_tested = counts > 1 if 2 * len(within_variances) > len(counts) else counts > 0
        numerator_freedom = np.maximum(1 - np.bincount(group_indices, self.leverage), 0)[is_tested].sum()
        if len(within_variances) < 2 or numerator_freedom < 1:
            return False
        # Heteroscedastic noise reduces the effective degrees of freedom.
        homogeneity = (
            min(1.0, _NORMAL_KURTOSIS * within_variances.mean() ** 2 / max(np.mean(within_variances**2), 1e-300))
            if within_variances.any()
            else 1.0
        )
        f_statistic = (
            (counts * means**2)[is_tested].sum()
            / numerator_freedom
            / (within_variances.mean() + _ROUNDING_VARIANCE_FACTOR * rounding_variance + 1e-200)
        )
        return bool(
            special.fdtrc(homogeneity * numerator_freedom, homogeneity * len(within_variances), f_statistic)
            < _SIGNIFICANCE_LEVEL
        )

    def compute_critical_value(self, axes: Floats) -> float:
        """Return the number of standard errors that covers all parameters. `axes` maps whitened steps to parameters.

        Student's quantile with Bonferroni's correction, inflated where the sandwich estimate, which also holds for
        heteroscedastic and correlated noise, significantly exceeds the usual one.
        """
        adjusted = self.values / np.maximum(1 - self.leverage, _MIN_LEVERAGE_COMPLEMENT)
        row_gradients = np.add.reduceat(
            self.gradients * adjusted[:, None], np.flatnonzero(np.diff(self.rows, prepend=-1))
        )
        variance_ratios = np.sum((row_gradients @ axes.T) ** 2, axis=0) / (self.variance * np.sum(axes**2, axis=1))
        inflation = max(
            1.0,
            float(variance_ratios.mean()),
            float(variance_ratios.max()) / (1 + _VARIANCE_RATIO_STANDARD_ERRORS * np.sqrt(2 / len(row_gradients))),
        )
        reported_count = _REPORTED_PER_PARAMETER * len(axes) + 1
        return float(
            -special.stdtrit(max(self.degrees_of_freedom, 1), _NON_COVERAGE_RATE / (2 * reported_count))
            * np.sqrt(inflation)
        )
