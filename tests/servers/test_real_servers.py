"""The same model, recovered from each real server with nothing but its URL and example rows."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import unlogit
from servers.apps.model import COEFFICIENTS, INTERCEPT, ROWS
from support.calculators import read_german_credit
from support.http_environments import find_free_port, install_server, run_server_command, run_server_process
from support.pythons import ENVIRONMENTS_DIRECTORY, find_python

pytestmark = pytest.mark.servers
TRUE_WEIGHTS = np.array([*COEFFICIENTS, INTERCEPT])
SIGNATURES = ("named_tensors", "integer_names", "unnamed_columns")
# By model: its max_batch_size, its inputs as (name, type, dimensions, optional), and its output's type.
TRITON_MODELS = {
    "mixed": (
        8,
        [
            ("rest", "FP64", [2], False),
            ("x2", "FP64", [1], False),
            ("x3", "BOOL", [1], False),
            ("gain", "FP64", [1], True),
        ],
        "FP64",
    ),
    "rank_3": (64, [("image", "FP32", [2, 2], False)], "FP32"),
    "unbatched": (0, [("vector", "FP64", [4], False)], "FP64"),
    "half": (64, [("x", "FP16", [4], False)], "FP16"),
}


def start_mlflow(stack, app_directory):
    environment = install_server("mlflow")
    run_server_command(["python", "save_mlflow.py"], app_directory, environment)
    urls = {}
    for name in ("predict", "predict_proba", "credit", *SIGNATURES):
        port = find_free_port()
        command = ["mlflow", "models", "serve", "-m", name, "--env-manager", "local", "-h", "127.0.0.1", "-p", port]
        stack.enter_context(run_server_process(command, app_directory, environment, f"http://127.0.0.1:{port}/ping"))
        urls[name] = f"http://127.0.0.1:{port}/invocations"
    return urls


def start_mlserver(stack, app_directory):
    environment, port = install_server("mlserver"), find_free_port()
    run_server_command(
        ["python", "save_mlserver.py", *map(str, (port, find_free_port(), find_free_port()))],
        app_directory,
        environment,
    )
    models_url = f"http://127.0.0.1:{port}/v2/models"
    ready_urls = (f"{models_url}/pipeline/ready", f"{models_url}/arrays/ready", f"{models_url}/credit/ready")
    stack.enter_context(run_server_process(["mlserver", "start", "models"], app_directory, environment, *ready_urls))
    return {
        "predict_proba": f"{models_url}/pipeline/infer",
        "arrays": f"{models_url}/arrays/infer",
        "credit": f"{models_url}/credit/infer",
    }


def start_kserve(stack, app_directory):
    port = find_free_port()
    root = f"http://127.0.0.1:{port}"
    command = ["python", "serve_kserve.py", port]
    stack.enter_context(
        run_server_process(command, app_directory, install_server("kserve"), f"{root}/v2/models/arrays/ready")
    )
    names = ("predict", "predict_proba", "arrays", "credit")
    v1_urls = {f"v1 {name}": f"{root}/v1/models/{name}:predict" for name in names}
    return v1_urls | {f"v2 {name}": f"{root}/v2/models/{name}/infer" for name in names}


def start_bentoml(stack, app_directory):
    environment, port = install_server("bentoml") | {"BENTOML_HOME": str(app_directory / "home")}, find_free_port()
    command = ["bentoml", "serve", "serve_bentoml:Scorer", "--host", "127.0.0.1", "--port", port]
    stack.enter_context(run_server_process(command, app_directory, environment, f"http://127.0.0.1:{port}/readyz"))
    return {name: f"http://127.0.0.1:{port}/{name}" for name in ("predict", "predict_proba", "one", "arrays", "credit")}


def start_plumber(stack, app_directory):
    assert shutil.which("Rscript"), "Install R and plumber: apt-get install r-cran-plumber"
    port = find_free_port()
    script = f'plumber::pr_run(plumber::pr("api.R"), host = "127.0.0.1", port = {port})'
    stack.enter_context(
        run_server_process(["Rscript", "-e", script], app_directory, {}, f"http://127.0.0.1:{port}/openapi.json")
    )
    return {
        name: f"http://127.0.0.1:{port}/{name}"
        for name in ("predict", "predict_proba", "log_odds", "arguments", "credit")
    }


def start_triton(stack, app_directory):
    environment, port = install_server("triton"), find_free_port()
    (root,) = (ENVIRONMENTS_DIRECTORY / "triton").glob("lib/*/site-packages/pytriton/tritonserver")
    shutil.copy(root / "python_backend_stubs/3.12/triton_python_backend_stub", root / "backends/python")
    for name, (batch_size, inputs, output_type) in TRITON_MODELS.items():
        (directory := app_directory / "triton" / name / "1").mkdir(parents=True)
        shutil.copy(app_directory / "triton_model.py", directory / "model.py")
        entries = ", ".join(
            f'{{name: "{key}", data_type: TYPE_{kind}, dims: {dimensions}, optional: {str(optional).lower()}}}'
            for key, kind, dimensions, optional in inputs
        )
        (directory.parent / "config.pbtxt").write_text(
            f'backend: "python" max_batch_size: {batch_size} input [{entries}] instance_group [{{kind: KIND_CPU}}] '
            f'output [{{name: "probability", data_type: TYPE_{output_type}, dims: [1]}}]'
        )
    prefix = Path(find_python("3.12")).resolve().parents[1]
    environment |= {
        "PYTHONHOME": str(prefix),
        "PYTHONPATH": str(root.parents[1]),
        "LD_LIBRARY_PATH": str(prefix / "lib"),
    }
    command = [root / "bin/tritonserver", "--model-repository=triton", f"--backend-directory={root / 'backends'}"]
    command += ["--http-address=127.0.0.1", f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"]
    stack.enter_context(
        run_server_process(command, app_directory, environment, f"http://127.0.0.1:{port}/v2/health/ready")
    )
    return {name: f"http://127.0.0.1:{port}/v2/models/{name}/infer" for name in TRITON_MODELS}


def start_azure(stack, app_directory):
    environment = install_server("azure") | {
        "AML_APP_ROOT": str(app_directory),
        "AZUREML_ENTRY_SCRIPT": "azure_score.py",
    }
    port = find_free_port()
    stack.enter_context(
        run_server_process(["python", "serve_azure.py", port], app_directory, environment, f"http://127.0.0.1:{port}/")
    )
    return {"score": f"http://127.0.0.1:{port}/score"}


STARTERS = {
    "triton": start_triton,
    "azure": start_azure,
    "mlflow": start_mlflow,
    "mlserver": start_mlserver,
    "kserve": start_kserve,
    "bentoml": start_bentoml,
    "plumber": start_plumber,
}


@pytest.fixture(scope="module")
def app_directory(tmp_path_factory):
    directory = shutil.copytree(Path(__file__).with_name("apps"), tmp_path_factory.mktemp("servers") / "apps")
    data = read_german_credit()
    rows = {
        "duration": data.duration_in_month,
        "amount": data.credit_amount / 1.95583,
        "age": data.age_in_years,
        "purpose": data.purpose,
        "housing": " " + data.housing,  # as in the files of the UCI repository
        "has_phone": data.telephone != "none",
    }
    pd.DataFrame(rows).to_csv(directory / "credit.csv", index=False)
    pd.DataFrame({"bad": (data.creditability == "bad").astype(int)}).to_csv(directory / "outcome.csv", index=False)
    return directory


@pytest.fixture(scope="module")
def get_url(app_directory):
    """A function from a server's name and route to its URL. Each server starts on first use."""
    urls_by_server = {}
    with ExitStack() as stack:

        def get_route_url(server, route):
            if server not in urls_by_server:
                urls_by_server[server] = STARTERS[server](stack, app_directory)
            return urls_by_server[server][route]

        yield get_route_url


def get_weights(result):
    return np.append(result.model.coef_, result.model.intercept_)


def assert_recovered(result, max_error):
    assert result.verdict == "recovered"
    assert np.linalg.norm(get_weights(result) - TRUE_WEIGHTS) <= max_error * np.linalg.norm(TRUE_WEIGHTS)
    low, high = (np.append(*bounds) for bounds in zip(result.coef_bounds, result.intercept_bounds, strict=True))
    assert np.all((low <= TRUE_WEIGHTS) & (high >= TRUE_WEIGHTS))


@pytest.mark.parametrize(
    ("server", "route", "max_error"),
    [
        ("mlflow", "predict_proba", 1e-9),
        ("mlserver", "predict_proba", 1e-9),
        ("kserve", "v1 predict_proba", 1e-9),
        ("kserve", "v2 predict_proba", 1e-9),
        ("bentoml", "predict_proba", 1e-9),
        ("bentoml", "one", 1e-9),
        ("plumber", "predict_proba", 5e-3),  # it rounds to four decimals
        ("plumber", "log_odds", 5e-3),
        ("plumber", "arguments", 5e-3),
    ],
)
def test_recovers_named_mixed_columns_from_numbers(get_url, server, route, max_error):
    assert_recovered(unlogit.recover(unlogit.Endpoint(get_url(server, route)), ROWS), max_error)


@pytest.mark.parametrize(
    ("server", "route"),
    [
        ("mlflow", "predict"),
        ("kserve", "v1 predict"),
        ("kserve", "v2 predict"),
        ("bentoml", "predict"),
        ("plumber", "predict"),
    ],
)
def test_recovers_named_mixed_columns_from_labels(get_url, server, route):
    assert_same_direction(unlogit.recover(unlogit.Endpoint(get_url(server, route)), ROWS))


def test_recovers_from_mlservers_labels(get_url):
    columns = [("age", "INT64"), ("income", "FP64"), ("region", "BYTES")]
    inputs = ",".join(
        f'{{"name": "{name}", "shape": [1], "datatype": "{datatype}", "data": [{{{{{name}}}}}]}}'
        for name, datatype in columns
    )
    template = f'{{"parameters": {{"content_type": "pd"}}, "inputs": [{inputs}]}}'
    assert_same_direction(
        unlogit.recover(unlogit.Endpoint(get_url("mlserver", "predict_proba"), template=template), ROWS)
    )


def assert_same_direction(result):
    assert result.verdict == "recovered"
    weights = get_weights(result)
    assert np.linalg.norm(weights / np.linalg.norm(weights) - TRUE_WEIGHTS / np.linalg.norm(TRUE_WEIGHTS)) < 1e-2


@pytest.mark.parametrize(
    ("server", "route"),
    [("mlserver", "arrays"), ("kserve", "v1 arrays"), ("kserve", "v2 arrays"), ("bentoml", "arrays")],
)
def test_recovers_a_model_that_takes_arrays(get_url, server, route):
    examples = np.array([[-1.0] * 4, [1.0] * 4])
    assert_recovered(unlogit.recover(unlogit.Endpoint(get_url(server, route)), examples), 1e-9)


def test_mlflow_integer_column_receives_no_fractions(get_url):
    rows = ROWS.astype({"age": float})[["region", "income", "age"]]
    result = unlogit.recover(unlogit.Endpoint(get_url("mlflow", "predict_proba")), rows)
    assert result.verdict == "recovered"
    np.testing.assert_allclose(np.sort(result.model.coef_[0]), np.sort(COEFFICIENTS), rtol=1e-9)


def test_mlmodel_file_and_server_give_the_same_draft_schema(get_url, app_directory):
    url = get_url("mlflow", "predict")
    draft = unlogit.Endpoint(url).draft()
    assert draft == unlogit.Endpoint(url, mlmodel=app_directory / "predict").draft()
    assert [entry["kind"] for entry in draft.inputs] == ["integer", "continuous", "categorical"]


@pytest.mark.parametrize(
    ("server", "route"), [("mlflow", "predict"), ("mlserver", "predict_proba"), ("kserve", "v1 predict")]
)
def test_error_names_the_missing_column(get_url, server, route):
    with pytest.raises(unlogit.TargetError, match="income"):
        unlogit.recover(unlogit.Endpoint(get_url(server, route)), ROWS.drop(columns="income"))


@pytest.mark.parametrize(
    ("server", "route"),
    [
        ("mlflow", "credit"),
        ("mlserver", "credit"),
        ("kserve", "v1 credit"),
        ("kserve", "v2 credit"),
        ("bentoml", "credit"),
        ("plumber", "credit"),
    ],
)
def test_command_recovers_a_fitted_mixed_type_pipeline(get_url, app_directory, command, server, route):
    outcome = command(f"recover {get_url(server, route)} --data {app_directory / 'credit.csv'} --out run")
    assert outcome.code == 0, outcome.err
    result, expected = unlogit.load("run"), pd.read_csv(app_directory / f"expected-{server}.csv").iloc[:, 0]
    assert result.verdict == "recovered"
    np.testing.assert_allclose(
        result.model.predict_proba(pd.read_csv(app_directory / "credit.csv"))[:, 1], expected, atol=1e-9
    )


@pytest.mark.parametrize("signature", SIGNATURES)
@pytest.mark.parametrize("from_file", [False, True])
def test_recovers_from_each_kind_of_mlflow_signature(get_url, app_directory, signature, from_file):
    endpoint = unlogit.Endpoint(get_url("mlflow", signature), mlmodel=app_directory / signature if from_file else None)
    examples = pd.DataFrame([[-1.0] * 4, [1.0] * 4], columns=["x0", "b", "c", "d"])
    assert_recovered(unlogit.recover(endpoint, examples), 1e-9)


@pytest.mark.parametrize(
    ("name", "max_error"), [("mixed", 1e-9), ("rank_3", 1e-5), ("unbatched", 1e-9), ("half", 1e-3)]
)
def test_recovers_from_each_kind_of_triton_input(get_url, name, max_error):
    examples = pd.DataFrame({"a": [-9.0, 9.0], "b": [-9.0, 9.0], "x2": [-2.0, 2.0], "x3": [False, True]})
    assert_recovered(unlogit.recover(unlogit.Endpoint(get_url("triton", name)), examples), max_error)


def test_recovers_from_an_azure_script_that_answers_exceptions_with_status_200(get_url):
    assert_recovered(unlogit.recover(unlogit.Endpoint(get_url("azure", "score"), protocol="azure"), ROWS), 1e-9)
