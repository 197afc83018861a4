"""A one-node cluster in a directory of its own, and requests in format 1, which is short enough to spell by hand."""

import contextlib
import os
import shutil
import socket
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

MIB = 1 << 20
CONTROLLER, AGENT = "run/controller.sock", "run/agent-n1.sock"
CONFIGURATION = """ClusterName=private
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=0
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=n1 NodeAddr=127.0.0.1 CPUs=2 Features=a
PartitionName=main Nodes=ALL Default=YES
"""


@contextlib.contextmanager
def cluster(
    rota: str, settings: str = "", prepare: Callable[[], None] | None = None
) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Yields the daemons. Their directory is the working one, and is on the PATH with `rota` in it."""
    with tempfile.TemporaryDirectory(prefix="rota-private-") as root, contextlib.ExitStack() as cleanup:
        shutil.copy(rota, Path(root, "rota"))
        os.chdir(root)
        os.chmod(root, 0o755)
        Path("slurm.conf").write_text(CONFIGURATION.format(root=root) + settings)
        Path("cluster.key").touch(0o600)
        Path("cluster.key").write_bytes(os.urandom(64))
        os.environ.update(ROTA_CONF=f"{root}/slurm.conf", ROTA_RUN_DIR=f"{root}/run", PATH=f"{root}:{os.defpath}")
        daemons = []
        for role in (["controller"], ["agent", "--name", "n1"]):
            daemon = subprocess.Popen(["./rota", *role], preexec_fn=prepare, stderr=subprocess.DEVNULL)
            cleanup.callback(cleanup.enter_context(daemon).terminate)
            daemons.append(daemon)
        yield daemons


def connect(path: str) -> socket.socket:
    link = socket.socket(socket.AF_UNIX)
    link.connect(path)
    link.settimeout(60)
    return link


def frame(*parts: bytes) -> bytes:
    body = b"".join(parts)
    return struct.pack("<I", len(body)) + body


def number(value: int) -> bytes:
    return struct.pack("<BI", 252, value)


def many(count: int, element: bytes) -> bytes:
    """A list, or a text, of so many copies of one element."""
    return number(count) + element * count


def act(action: bytes, jobs: bytes = b"\1\1\0", users: bytes = b"\0") -> bytes:
    """The format, `ActOnJobs`, a token, the twelve lists of a filter, and the action."""
    return frame(b"\1\3\xfd", os.urandom(8), jobs, users, bytes(10), action)


PING, LIST_JOBS, CANCEL = frame(b"\1\0"), frame(b"\1\x08", bytes(14)), b"\0"
