import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
TOOLS = CHECKOUT / ".venv-proofs"
PATIENCE_S = 1200
HYPERLOCAL = Path(sys.executable).with_name("hyperlocal")


def run(*command, code=0, **options):
    """Returns all that the command printed."""
    done = subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert done.returncode == code, done.stdout[-6000:]
    return done.stdout


@contextmanager
def running(*command, log, **options):
    """The process, which is killed with all its children when the block ends."""
    with open(log, "a") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition, process, seconds=PATIENCE_S):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None or condition(), "The process ended first."
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
