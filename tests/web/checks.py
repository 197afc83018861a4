"""What the checks in this folder share."""

import subprocess
import sys
import time
from collections.abc import Callable

PATIENCE_SECONDS = 180


def shell(line: str) -> str:
    return subprocess.check_output(["bash", "-euc", line], text=True).strip()


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"FAILED: {what}\nwanted: {wanted!r}\nfound: {found!r}")
    print(f"ok: {what}", flush=True)


def until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"FAILED: gave up waiting for {what}")
        time.sleep(0.1)
