#!/usr/bin/env python3
"""Parsl starts a block of two nodes with srun, runs tasks and a failure on it, and cancels it."""

import parsl
from parsl.config import Config
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider
from queue_of_jobs import output, states, wait_until


@parsl.python_app
def divide(dividend: int, divisor: int) -> tuple[int, str]:
    import os

    return dividend // divisor, os.environ["SLURM_STEP_NODELIST"]


def main() -> None:
    provider = SlurmProvider(nodes_per_block=2, init_blocks=1, max_blocks=1, launcher=SrunLauncher())
    executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)
    with parsl.load(Config(executors=[executor], strategy_period=1)):
        assert [divide(12, divisor).result() for divisor in (2, 3)] == [(6, "n[1-2]"), (4, "n[1-2]")]
        assert isinstance(divide(1, 0).exception(), ZeroDivisionError)
        (job,) = provider.resources
        assert [status.state.name for status in provider.status([job])] == ["RUNNING"]
    wait_until(lambda: not output("squeue", "-h"), "the block to end")
    assert states("-j", job) == ["CANCELLED"]


if __name__ == "__main__":
    main()
