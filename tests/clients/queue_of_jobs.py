"""What the tests of clients ask of the cluster themselves."""

import subprocess
import time
from collections.abc import Callable

PATIENCE = 120


def output(*command: str) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout.strip()


def states(*options: str) -> list[str]:
    """The state of each job that sacct finds with these options, without who cancelled it."""
    return [line.split()[0] for line in output("sacct", "-XnP", "-o", "state", *options).splitlines()]


def wait_until(holds: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
