#!/usr/bin/env python3
"""submitit runs an array, a job of two nodes, a failure, a cancel, and a requeue on its signal."""

import os
import time
from pathlib import Path

import submitit
from queue_of_jobs import output, states, wait_until


def place() -> tuple[int, str]:
    return submitit.JobEnvironment().global_rank, os.environ["SLURMD_NODENAME"]


class Resumable(submitit.helpers.Checkpointable):
    def __init__(self) -> None:
        self.starts = 0

    def __call__(self, mark: Path) -> int:
        self.starts += 1
        mark.touch()
        while self.starts == 1:
            time.sleep(0.1)
        return self.starts


def main() -> None:
    executor = submitit.AutoExecutor(folder="logs", cluster="slurm")
    executor.update_parameters(timeout_min=30, slurm_array_parallelism=2)
    array = executor.map_array(pow, [2, 3, 4], [2, 2, 2])
    failing = executor.submit(int, "no number")
    cancelled = executor.submit(Resumable(), Path("cancellable"))
    resumed = executor.submit(Resumable(), Path("interruptible"))
    executor.update_parameters(nodes=2, tasks_per_node=1)
    wide = executor.submit(place)

    wait_until(lambda: Path("cancellable").exists() and Path("interruptible").exists(), "the long jobs to start")
    cancelled.cancel()
    output("scancel", resumed.job_id, "--signal", "USR2")
    wait_until(lambda: not output("squeue", "-h"), "every job to end")

    assert [job.result() for job in array] == [4, 9, 16]
    assert wide.results() == [(0, "n1"), (1, "n2")]
    assert "no number" in str(failing.exception())
    assert cancelled.get_info(mode="force")["State"].startswith("CANCELLED")
    assert resumed.result() == 2
    assert states("--duplicates", "-j", resumed.job_id) == ["REQUEUED", "COMPLETED"]


if __name__ == "__main__":
    main()
