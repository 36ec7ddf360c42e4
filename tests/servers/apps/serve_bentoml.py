import bentoml
import numpy as np
import pandas as pd
from credit import fit_credit_pipeline
from model import build_array_model, build_pipeline


@bentoml.service(workers=1)
class Scorer:
    # BentoML takes each route from its method's name.
    def __init__(self):
        self.model, self.array_model = build_pipeline(), build_array_model()
        self.credit_model = fit_credit_pipeline("bentoml")

    @bentoml.api
    def predict(self, df: pd.DataFrame) -> np.ndarray:
        return self.model.predict(df)

    @bentoml.api
    def predict_proba(self, df: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(self.model.predict_proba(df), columns=["no", "yes"])

    @bentoml.api
    def one(self, age: int, income: float, region: str) -> float:
        row = pd.DataFrame([{"age": age, "income": income, "region": region}])
        return float(self.model.predict_proba(row)[0, 1])

    @bentoml.api
    def arrays(self, x: np.ndarray) -> np.ndarray:
        return self.array_model.predict_proba(x)

    @bentoml.api
    def credit(self, df: pd.DataFrame) -> np.ndarray:
        return self.credit_model.predict_proba(df)
