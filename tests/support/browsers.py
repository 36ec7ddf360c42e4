"""Headless Chromium and Firefox, without a driver: a loopback server's page measures others in iframes and reports."""

import json
import os
import queue
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

BROWSERS = ("chromium", "firefox")
TIMEOUT_SECONDS = 240
_EXECUTABLES = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}
_CHROMIUM_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage", "--hide-scrollbars"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
# Without DNS and a proxy, Firefox reaches only the loopback address that it is given.
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "app.normandy.enabled": False,
    "browser.aboutwelcome.enabled": False,
    "browser.preonboarding.enabled": False,
    "browser.startup.homepage_override.mstone": "ignore",
    "widget.gtk.overlay-scrollbars.enabled": True,
}


def build_browser_command(browser, profile_directory):
    executable = next(filter(None, map(shutil.which, _EXECUTABLES[browser])), None)
    executable = executable or pytest.fail(f"Install {_EXECUTABLES[browser][0]}.")
    profile_directory.mkdir(exist_ok=True)
    if browser == "chromium":
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        return [executable, *_CHROMIUM_FLAGS, f"--user-data-dir={profile_directory}", *["--no-sandbox"] * is_root]
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _FIREFOX_PREFERENCES.items())
    (profile_directory / "user.js").write_text("".join(lines))
    return [executable, "--headless", "--no-remote", "--profile", str(profile_directory)]


def measure_pages(browser, directory, views):
    """Return the output of measure_page.js for each view: a dict of `page` in `directory`, `width` and `medium`."""
    script = Path(__file__).with_name("measure_page.js").read_text()
    (directory / "harness.html").write_text(
        f'<!doctype html><meta charset="utf-8"><body><script>{script}\nreportViews({json.dumps(views)});</script>'
    )
    log_path = directory / f"{browser}.log"
    with _serve_directory(directory) as (url, reports), log_path.open("w") as log:
        command = [*build_browser_command(browser, directory / f"{browser}-profile"), f"{url}/harness.html"]
        if browser == "chromium":
            command.insert(1, "--remote-debugging-port=0")  # otherwise it may exit once the page has loaded
        environment = os.environ | {"HOME": str(directory), "MOZ_CRASHREPORTER_DISABLE": "1"}
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment, start_new_session=True)
        try:
            report = reports.get(timeout=TIMEOUT_SECONDS)
        except queue.Empty:
            pytest.fail(f"{browser} sent no measurements:\n{log_path.read_text()[-2000:]}")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    assert isinstance(report, list), report
    return report


@contextmanager
def _serve_directory(directory):
    reports = queue.Queue()

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            reports.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", reports
        finally:
            server.shutdown()
