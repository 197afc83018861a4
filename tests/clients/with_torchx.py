#!/usr/bin/env python3
"""TorchX submits two replicas as one heterogeneous job, and follows it to its end."""

import os
from pathlib import Path

from torchx import specs
from torchx.runner import get_runner

role = specs.Role(
    name="worker",
    image=os.getcwd(),
    entrypoint="sh",
    args=["-c", f"echo replica {specs.macros.replica_id} on $SLURMD_NODENAME with {specs.macros.rank0_env}"],
    num_replicas=2,
    resource=specs.Resource(cpu=1, gpu=0, memMB=200),
)
with get_runner() as runner:
    handle = runner.run(specs.AppDef("pair", [role]), scheduler="slurm")
    status = runner.wait(handle, wait_interval=0.5)

assert status.state == specs.AppState.SUCCEEDED, status
assert len(status.roles[0].replicas) == 2, status
logs = [path.read_text().split()[:4] for path in sorted(Path().glob("slurm-*-worker-?.out"))]
assert logs == [["replica", "0", "on", "n1"], ["replica", "1", "on", "n2"]], logs
