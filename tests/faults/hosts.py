"""A cluster of real daemons, each in a network namespace of its own, with one controller or several."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

NODES = ["n1", "n2", "n3"]
TIMEOUT = 4
CONFIGURATION = """ClusterName=faults
StateSaveLocation={state}
SlurmdSpoolDir={root}/spool
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SlurmdTimeout={timeout}
KillWait=1
MaxJobCount=100000
SelectTypeParameters=CR_CPU
NodeName=n[1-3] NodeAddr=10.0.0.[2-4] CPUs=8
PartitionName=main Nodes=ALL Default=YES
"""


def shell(line: str) -> None:
    subprocess.run(["sh", "-ec", line], check=True)


def await_true(condition: Callable[[], bool], what: str, patience: float = 120) -> None:
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)


def isolate(prefix: str) -> Path:
    """Runs the script anew in new mount, network and PID namespaces, so that nothing of it outlives it."""
    if os.getpid() != 1:
        isolation = ["--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", ["unshare", *isolation, sys.executable, *sys.argv])
    # The first process of a PID namespace inherits its orphans, and has to reap them.
    if worker := os.fork():
        while (ended := os.wait())[0] != worker:
            pass
        sys.exit(os.waitstatus_to_exitcode(ended[1]))
    root = Path(tempfile.mkdtemp(prefix=prefix))
    print(f"logs are in {root}, which is removed if all goes well", flush=True)
    return root


class Cluster:
    def __init__(self, rota: Path, root: Path, controllers: int, disk_size: str | None) -> None:
        """With `disk_size`, each controller has a file system in memory, which can be filled."""
        self.rota, self.root = rota, root
        self.controllers = ["controller"] if controllers == 1 else [f"c{number + 1}" for number in range(controllers)]
        self.hosts = [self.controllers[0], *NODES, *self.controllers[1:]]
        self.daemons: dict[str, subprocess.Popen[bytes]] = {}
        shell(f"""
            mount -t tmpfs tmpfs /run
            cd {root}; umask 077; head -c 64 /dev/urandom >cluster.key
            ip link add switch up type bridge""")
        lines = "".join(f"SlurmctldHost={host}({self.address(host)})\n" for host in self.controllers)
        lines += "SlurmctldParameters=replicate\n" if controllers > 1 else ""
        for host in self.hosts:
            settings = CONFIGURATION.format(root=root, state=self.state(host), timeout=TIMEOUT)
            (root / f"{host}.conf").write_text(lines + settings)
            shell(f"""
                ip netns add {host}
                ip link add {host} up master switch type veth peer name eth0 netns {host}
                ip -n {host} address add {self.address(host)}/24 dev eth0
                ip -n {host} link set eth0 up; ip -n {host} link set lo up""")
            if host in self.controllers and disk_size:
                self.state(host).mkdir()
                shell(f"mount -t tmpfs -o size={disk_size},mode=700 tmpfs {self.state(host)}")
            self.start(host)
        await_true(self.is_idle, "the nodes")
        if controllers > 1:
            await_true(self.all_vote, "the controllers")

    def address(self, host: str) -> str:
        return f"10.0.0.{self.hosts.index(host) + 1}"

    def state(self, host: str) -> Path:
        return self.root / f"state-{host}"

    def environment(self, host: str) -> dict[str, str]:
        own = {"ROTA_CONF": f"{self.root}/{host}.conf", "ROTA_RUN_DIR": f"{self.root}/run-{host}"}
        return {"PATH": os.environ["PATH"], **own}

    def start(self, host: str) -> None:
        role = ["controller"] if host in self.controllers else ["agent", "--name", host]
        with open(self.root / f"{host}.log", "ab") as log:
            line = ["nsenter", f"--net=/run/netns/{host}", str(self.rota), *role]
            self.daemons[host] = subprocess.Popen(line, env=self.environment(host), stderr=log)

    def end(self, host: str) -> None:
        self.daemons[host].kill()
        self.daemons[host].wait()

    def command(self, *words: str, host: str | None = None) -> subprocess.CompletedProcess[str]:
        line, environment = [str(self.rota), *words], self.environment(host or self.controllers[0])
        return subprocess.run(line, env=environment, cwd=self.root, capture_output=True, text=True, check=False)

    def is_idle(self) -> bool:
        return self.command("sinfo", "-h", "-N", "-o", "%T").stdout.split() == ["idle"] * len(NODES)

    def roles(self, host: str | None = None) -> dict[str, str]:
        """What `scontrol ping` says of each replicated controller."""
        return dict(re.findall(r"hint: (c\d) (.*)", self.command("scontrol", "ping", host=host).stderr))

    def leader(self) -> str:
        found: list[str] = []

        def look() -> bool:
            found.extend(host for host, role in self.roles().items() if role.startswith("leads"))
            return bool(found)

        await_true(look, "a leader")
        return found[0]

    def all_vote(self) -> bool:
        roles = sorted(role.split(",")[0] for role in self.roles().values())
        return roles == ["follows"] * (len(self.controllers) - 1) + ["leads"]

    def digests(self) -> list[str]:
        """Stops the controllers. The followers go first, or a new leader would commit something."""
        leader = self.leader()
        await_true(lambda: set(self.roles().values()) == {"leads", "follows"}, "the followers to catch up")
        time.sleep(1)
        for group in ([host for host in self.controllers if host != leader], [leader]):
            for host in group:
                self.daemons[host].terminate()
            for host in group:
                assert self.daemons[host].wait(60) == 0, f"{host} has not stopped in good order"
        answers = [self.command("controller", "--digest", host=host) for host in self.controllers]
        assert all(answer.returncode == 0 for answer in answers), answers
        return [answer.stdout.strip() for answer in answers]

    def remove(self) -> None:
        for host in self.hosts:
            self.end(host)
            if self.state(host).is_mount():
                shell(f"umount --lazy {self.state(host)}")
        shell(f"rm -rf {self.root}")
