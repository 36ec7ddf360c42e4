"""An MLflow model that takes its four numbers in whatever container the signature gives."""

import numpy as np
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class Scorer(PythonModel):
    def predict(self, context, model_input, params=None):
        parts = model_input.values() if isinstance(model_input, dict) else [model_input]
        rows = np.hstack([np.asarray(part, dtype=float).reshape(len(part), -1) for part in parts])
        return 1 / (1 + np.exp(-(rows @ [0.04, -0.025, 0.7, -0.45] + 0.2)))


set_model(Scorer())
