"""Running a program with limits on its time and output."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO

_READ_BYTES = 2**16
# After a shorter read, output is left to accumulate, or a program that flushes each line costs a read per line.
_MIN_EFFICIENT_READ_BYTES, _READ_PAUSE_SECONDS = 2**10, 1e-3
_MAX_STDERR_BYTES = 2**16
# The time that the pipes get to close after a kill. A descendant in another process group can keep them open.
_KILL_GRACE_SECONDS = 0.5


@dataclass
class ProcessOutput:
    stdout: bytearray = field(default_factory=bytearray)
    # Only the end of a long one.
    stderr: bytearray = field(default_factory=bytearray)
    exit_code: int = 0
    has_timed_out: bool = False


def run_process(arguments: Sequence[str], stdin: bytes, timeout: float, max_stdout_bytes: int) -> ProcessOutput:
    """Kill the process group at `timeout`, on an interrupt, or once stdout is longer than `max_stdout_bytes`."""
    output, deadline, pipe = ProcessOutput(), time.monotonic() + timeout, subprocess.PIPE
    process = subprocess.Popen(arguments, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    threads = [
        threading.Thread(target=_read_head, args=(process.stdout, output.stdout, max_stdout_bytes), daemon=True),
        threading.Thread(target=_read_tail, args=(process.stderr, output.stderr), daemon=True),
        threading.Thread(target=_write_input, args=(process.stdin, stdin), daemon=True),
    ]
    stdout_reader, stderr_reader, _ = threads
    has_finished = False
    try:
        for thread in threads:
            thread.start()
        stdout_reader.join(timeout)
        if len(output.stdout) <= max_stdout_bytes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
                has_finished = not stdout_reader.is_alive()
            output.has_timed_out = not has_finished
    finally:
        if not has_finished:
            _kill_process_group(process)
        output.exit_code = process.wait()
    stderr_reader.join(_KILL_GRACE_SECONDS)
    return output


def _kill_process_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if os.name == "posix":
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()


def _write_input(stream: IO[bytes], content: bytes) -> None:
    with suppress(OSError), stream:  # the program need not read it all
        stream.write(content)


def _read_head(stream: IO[bytes], buffer: bytearray, max_bytes: int) -> None:
    with stream:
        while len(buffer) <= max_bytes and (block := os.read(stream.fileno(), _READ_BYTES)):
            buffer += block
            if len(block) < _MIN_EFFICIENT_READ_BYTES:
                time.sleep(_READ_PAUSE_SECONDS)


def _read_tail(stream: IO[bytes], buffer: bytearray) -> None:
    with stream:
        while block := os.read(stream.fileno(), _READ_BYTES):
            buffer += block
            del buffer[:-_MAX_STDERR_BYTES]
