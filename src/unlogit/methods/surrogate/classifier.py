"""A classifier trained on labels, for where no polytope is to be had. It has no bounds."""

import warnings
from typing import Any

import numpy as np

from unlogit.utils.arrays import Floats, Ints
from unlogit.utils.threads import limit_blas_threads


@limit_blas_threads()
def train_classifier(values: Any, labels: Ints) -> Floats:
    """Weights, the intercept first, for terms' values (dense or sparse) and labels that count up from 0."""
    from sklearn.linear_model import LogisticRegression

    if labels.max() == 0:
        return -np.eye(1, 1 + values.shape[1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # separable labels never converge, and need not
        fitted = LogisticRegression(alpha=1e-3, max_iter=150).fit(values, labels)
    return np.column_stack([fitted.intercept_, fitted.coef_]).astype(float)
