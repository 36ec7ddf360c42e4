import mlflow.sklearn
import numpy as np
import pandas as pd
from credit import CREDIT_ROWS, fit_credit_pipeline
from mlflow.models import ModelSignature, infer_signature
from mlflow.types import ColSpec, Schema
from model import ROWS, build_pipeline

for method in ("predict", "predict_proba"):
    mlflow.sklearn.save_model(
        build_pipeline(),
        method,
        signature=infer_signature(ROWS),
        pyfunc_predict_fn=method,
        pip_requirements=["scikit-learn"],
    )

mlflow.sklearn.save_model(
    fit_credit_pipeline("mlflow"),
    "credit",
    signature=infer_signature(CREDIT_ROWS),
    pyfunc_predict_fn="predict_proba",
    pip_requirements=["scikit-learn"],
)
SIGNATURES = {
    "named_tensors": infer_signature({"x0": np.zeros(2), "rest": np.zeros((2, 3))}),
    "integer_names": infer_signature(pd.DataFrame(np.zeros((2, 4)))),
    "unnamed_columns": ModelSignature(Schema([ColSpec("double")] * 4)),
}
for name, signature in SIGNATURES.items():
    mlflow.pyfunc.save_model(name, python_model="signature_model.py", signature=signature, pip_requirements=["numpy"])
