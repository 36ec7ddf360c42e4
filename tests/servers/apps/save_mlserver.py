import json
import sys
from pathlib import Path

import joblib
from credit import fit_credit_pipeline
from model import build_array_model, build_pipeline

ports = dict(zip(("http_port", "grpc_port", "metrics_port"), map(int, sys.argv[1:]), strict=True))
Path("models").mkdir()
Path("models/settings.json").write_text(json.dumps({"host": "127.0.0.1", **ports}))
for name, model in {
    "pipeline": build_pipeline(),
    "arrays": build_array_model(),
    "credit": fit_credit_pipeline("mlserver"),
}.items():
    directory = Path("models", name)
    directory.mkdir()
    joblib.dump(model, directory / "model.joblib")
    settings = {"name": name, "implementation": "mlserver_sklearn.SKLearnModel"}
    (directory / "model-settings.json").write_text(json.dumps(settings))
