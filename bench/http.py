"""The speed-up from concurrency, against a server that takes one row per request with 20 ms of latency."""

import json
import multiprocessing
import statistics
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

import unlogit
from bench.cases import SEEDS, build_box_examples, build_table_row

LATENCY_SECONDS, CONCURRENCY, MIN_SPEED_UP = 0.02, 16, 8


def generate_weights(input_count):
    return np.random.default_rng(0).normal(size=input_count) * 2 / np.sqrt(input_count)


WEIGHTS = {input_count: generate_weights(input_count) for input_count in (30, 300)}


class ScoringHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        record = json.loads(self.rfile.read(int(self.headers["content-length"])))
        time.sleep(LATENCY_SECONDS)
        body = json.dumps({"probability": 1 / (1 + np.exp(-WEIGHTS[len(record)] @ list(record.values())))}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 2 * CONCURRENCY


def time_recovery(url, input_count, concurrency, seed):
    """Return the seconds from the first request to the verified result."""
    start = time.perf_counter()
    result = unlogit.recover(unlogit.Endpoint(url, concurrency=concurrency), build_box_examples(input_count), seed=seed)
    elapsed = time.perf_counter() - start
    if result.verdict != "recovered" or not np.allclose(result.model.coef_, WEIGHTS[input_count]):
        raise RuntimeError(f"The run at concurrency {concurrency} did not recover the model.")
    return elapsed


def run_server(port_queue):
    with Server(("127.0.0.1", 0), ScoringHandler) as server:
        port_queue.put(server.server_port)
        server.serve_forever()


def run_benchmark() -> list[dict]:
    # The server runs in a subprocess, so that it does not share the client's GIL.
    context = multiprocessing.get_context("spawn")
    port_queue = context.Queue()
    server = context.Process(target=run_server, args=(port_queue,), daemon=True)
    server.start()
    try:
        url = f"http://127.0.0.1:{port_queue.get(timeout=60)}/score"
        time_recovery(url, 30, CONCURRENCY, 0)  # warm-up run, which loads the lazy imports
        return [measure_speed_up(url, input_count) for input_count in WEIGHTS]
    finally:
        server.terminate()


def measure_speed_up(url, input_count):
    times = [
        (time_recovery(url, input_count, 1, seed), time_recovery(url, input_count, CONCURRENCY, seed)) for seed in SEEDS
    ]
    ratio = statistics.median(serial_seconds / concurrent_seconds for serial_seconds, concurrent_seconds in times)
    serial_seconds, concurrent_seconds = map(statistics.median, zip(*times, strict=True))
    case = f"HTTP, one row a request, 20 ms latency, concurrency {CONCURRENCY}, {input_count} inputs"
    measured = f"**{ratio:.1f}×**: {concurrent_seconds:.2f} s against {serial_seconds:.2f} s"
    return build_table_row(case, f"{MIN_SPEED_UP}× faster than one at a time", measured, ratio >= MIN_SPEED_UP)
