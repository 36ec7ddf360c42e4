"""Running an exported model in its own runtime."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import onnx
import onnxruntime
import skops.io

from unlogit.inputs import containers

DTYPES = {"double": float, "float": np.float32, "int64": np.int64, "bool": bool}


def run_python(path, model, records):
    script = "import json, runpy, sys; f = runpy.run_path(sys.argv[1])['predict']\n"
    script += "print(json.dumps([f(row) for row in json.load(sys.stdin)]))"
    command = [sys.executable, "-I", "-S", "-c", script, path]
    process = subprocess.run(command, input=json.dumps(records), capture_output=True, text=True)
    if process.returncode:
        raise ValueError(process.stderr)
    return json.loads(process.stdout)


def run_sql(path, model, records):
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in model.schema.names)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE inputs ({names})")
        insert = f"INSERT INTO inputs VALUES ({', '.join('?' * len(model.schema))})"
        database.executemany(insert, [list(record.values()) for record in records])
        rows = database.execute(path.read_text()).fetchall()
    return [row[-model.layout.column_count :] if model.layout.shape == "columns" else row[-1] for row in rows]


def run_onnx(path, model, records):
    onnx.checker.check_model(path, full_check=True)
    session, feed = onnxruntime.InferenceSession(path), {}
    for item in session.get_inputs():
        dtype = DTYPES.get(item.type[len("tensor(") : -1], object)
        cells = [list(record.values()) if item.name == "X" else [record[item.name]] for record in records]
        missing_value = "" if dtype is object else np.nan
        feed[item.name] = np.array([[missing_value if cell is None else cell for cell in row] for row in cells], dtype)
    last_output = session.run(None, feed)[-1]
    return last_output[:, -1] if model.layout.shape == "number" else last_output


def run_skops(path, model, records):
    estimator = skops.io.load(path)  # with nothing trusted beyond the defaults
    rows = containers.convert_from_codes(model.schema, containers.convert_to_codes(model.schema, records))
    if model.family.output_kind != "probabilities":
        return estimator.predict(rows)
    probabilities = estimator.predict_proba(rows) * model.unit
    return probabilities[:, -1] if model.layout.shape == "number" else probabilities


RUNTIMES = {"python": run_python, "sql": run_sql, "onnx": run_onnx, "skops": run_skops}
