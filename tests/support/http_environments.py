"""Real model servers, each installed in its own virtual environment and started on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import urllib3

from support.pythons import ENVIRONMENTS_DIRECTORY, find_python

# 3.12 is the only Python that all of these support. MLServer's workers crash with a newer uvloop.
PACKAGES = {
    "mlflow": ["mlflow==3.19.0", "skops==0.16.0"],
    "mlserver": ["mlserver==1.7.1", "mlserver-sklearn==1.7.1", "uvloop==0.21.0"],
    "kserve": ["kserve==0.21.0", "scikit-learn"],
    "bentoml": ["bentoml==1.4.40", "pandas", "scikit-learn"],
    "triton": ["nvidia-pytriton==0.7.0"],
    "azure": ["azureml-inference-server-http", "pandas", "scikit-learn"],
}
SERVER_VARIABLES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "BENTOML_DO_NOT_TRACK": "true",
    "DO_NOT_TRACK": "1",
    "AML_APP_INSIGHTS_ENABLED": "false",
    "OMP_NUM_THREADS": "1",
}
STARTUP_TIMEOUT_SECONDS = 240


def install_server(name):
    """Create the server's virtual environment unless it is up to date, and return its environment variables."""
    venv_directory, requirements = ENVIRONMENTS_DIRECTORY / name, " ".join(PACKAGES[name])
    stamp_file = venv_directory / "installed.txt"
    if not (stamp_file.exists() and stamp_file.read_text() == requirements):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", find_python("3.12"), venv_directory], check=True)
        subprocess.run([*uv, "pip", "install", "--python", venv_directory / "bin/python", *PACKAGES[name]], check=True)
        stamp_file.write_text(requirements)
    return {"PATH": f"{venv_directory / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run_server_command(command, directory, variables):
    subprocess.run(command, cwd=directory, env=os.environ | SERVER_VARIABLES | variables, check=True)


@contextmanager
def run_server_process(command, directory, variables, *readiness_urls):
    """Run a server for the duration of the block, which starts once all `readiness_urls` return HTTP 200."""
    log_path = directory / f"server-{time.monotonic_ns()}.log"
    with log_path.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=directory,
            env=os.environ | SERVER_VARIABLES | variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not all(map(_is_ready, readiness_urls)):
            assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()[-4000:]
            time.sleep(0.3)
        yield
    finally:
        # Signal the process group to include the workers, with a grace period before SIGKILL.
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _is_ready(url):
    try:
        return urllib3.request("GET", url, retries=False, timeout=5).status == 200
    except urllib3.exceptions.HTTPError:
        return False
