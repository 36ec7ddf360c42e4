"""Run Operon's symbolic regression in its own environment. Read answered rows as JSON; print its predictions."""

import json
import sys
import time

import numpy as np
from pyoperon.sklearn import SymbolicRegressor

# The defaults, plus the functions that calculators use and Levenberg-Marquardt steps for the constants.
OPTIONS = {
    "allowed_symbols": "add,sub,mul,div,exp,log,fmin,fmax,constant,variable",
    "optimizer_iterations": 10,
    "max_evaluations": 500_000,
}


def fit_formula(rows, answers, test_rows, seed):
    start = time.process_time()
    regressor = SymbolicRegressor(**OPTIONS, random_state=seed).fit(np.asfortranarray(rows), np.array(answers))
    seconds = time.process_time() - start
    return {"seconds": seconds, "predictions": regressor.predict(np.asfortranarray(test_rows)).tolist()}


if __name__ == "__main__":
    print(json.dumps(fit_formula(**json.load(sys.stdin))))
