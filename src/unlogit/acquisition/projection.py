"""Projection of rows onto a level set, within the domain."""

import numpy as np

from unlogit.acquisition.level_sets import LevelSet
from unlogit.solvers.estimate import Estimate
from unlogit.utils.arrays import Codes, Floats, Mask

# Each input is parametrised as centre + half_range * tanh(latent), so it never leaves its range.
# An input at a limit starts from this latent value: tanh(2.5) = 0.987.
_LIMIT_LATENT = 2.5
# A step may take a latent value only this far across zero: from further out, Newton's method on tanh cycles.
_MAX_OVERSHOOT = 0.7
_MAX_STEP_LENGTH = 1.5


def project_rows(
    estimate: Estimate, rows: Codes, level_set: LevelSet, is_free: Mask, max_iterations: int, tolerance: float
) -> Codes:
    """Run Newton's method on the `is_free` inputs of each row until its residuals are within `tolerance`."""
    if not is_free.any():
        return rows
    schema, rows = estimate.design.terms.schema, rows.copy()
    centres, half_ranges = (schema.high + schema.low)[is_free] / 2, (schema.high - schema.low)[is_free] / 2
    normalised = (rows[:, is_free] - centres) / half_ranges
    is_present = ~np.isnan(normalised)
    latent = np.arctanh(np.clip(np.nan_to_num(normalised), -1 + 1e-12, 1 - 1e-12))
    latent = np.where(np.abs(normalised) >= 1 - 1e-12, np.sign(normalised) * _LIMIT_LATENT, latent)
    latent += 1e-9  # so that no sign is zero
    centres = np.where(is_present, centres, np.nan)
    active_indices, gradients = np.arange(len(rows)), None
    for _ in range(max_iterations):
        normalised, active_rows = np.tanh(latent[active_indices]), rows[active_indices]
        active_rows[:, is_free] = centres[active_indices] + half_ranges * normalised
        rows[active_indices] = active_rows
        jacobians, residuals = level_set.linearise_equations(estimate.compute_scores(active_rows), active_indices)
        is_active = np.abs(residuals).max(axis=1) > tolerance
        active_indices, jacobians, residuals = active_indices[is_active], jacobians[is_active], residuals[is_active]
        if not len(active_indices):
            break
        tanh_derivatives = 1 - normalised[is_active] ** 2
        if gradients is None or not estimate.design.terms.is_linear_in_inputs:
            gradients = _compute_score_gradients(estimate, rows[active_indices], is_free, half_ranges)
        input_jacobians = jacobians @ gradients
        gram = (input_jacobians * (tanh_derivatives * is_present[active_indices])[:, None]) @ input_jacobians.mT
        gram += np.eye(gram.shape[1]) * (1e-10 * np.trace(gram, axis1=1, axis2=2) + 1e-100)[:, None, None]
        step = (np.linalg.solve(gram, residuals[:, :, None]).mT @ input_jacobians)[:, 0] * is_present[active_indices]
        step_lengths = np.abs(step * np.sqrt(tanh_derivatives + 0.02)).max(axis=1, keepdims=True)
        signs = np.sign(latent[active_indices])
        updated = latent[active_indices] + step / np.maximum(step_lengths / _MAX_STEP_LENGTH, 1)
        latent[active_indices] = signs * np.clip(signs * updated, -_MAX_OVERSHOOT, 6)
    return rows


def _compute_score_gradients(estimate: Estimate, rows: Codes, is_free: Mask, half_ranges: Floats) -> Floats:
    """Differentiate the scores by the normalised free inputs.

    The shape is (scores, free inputs) for a plain model, else (rows, scores, free inputs).
    """
    design = estimate.design
    if design.terms.is_linear_in_inputs:
        input_indices = design.terms.raw_input_indices[design.term_indices]
        # The extra last column receives the terms whose input index is -1.
        gradients = np.zeros((len(estimate.weights), len(is_free) + 1))
        gradients[:, input_indices] = estimate.weights[:, 1:]
        return gradients[:, :-1][:, is_free]
    schema = design.terms.schema
    # Finite differences towards the centre, which stay inside the range.
    steps = 1e-7 * np.where(rows[:, is_free] > (schema.high + schema.low)[is_free] / 2, -1.0, 1.0)
    stepped_rows = np.repeat(rows[:, None], is_free.sum(), axis=1)
    stepped_rows[:, np.arange(is_free.sum()), np.flatnonzero(is_free)] += steps * half_ranges
    stepped_scores = estimate.compute_scores(stepped_rows.reshape(-1, len(is_free))).reshape(*steps.shape, -1)
    differences = stepped_scores - estimate.compute_scores(rows)[:, None]
    return np.asarray((differences / steps[:, :, None]).transpose(0, 2, 1))
