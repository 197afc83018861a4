#!/usr/bin/env python3
"""dask-jobqueue starts workers, computes, passes on a task's failure, and scales down."""

import operator
import os

from dask_jobqueue import SLURMCluster
from distributed import Client
from queue_of_jobs import PATIENCE, states, wait_until


def main() -> None:
    scheduler = {"host": "127.0.0.1", "dashboard_address": None}
    worker = ["--host", "127.0.0.1", "--no-dashboard"]
    cluster = SLURMCluster(
        cores=1, memory="1GB", job_name="dask", nanny=False, scheduler_options=scheduler, worker_extra_args=worker
    )
    with cluster, Client(cluster) as client:
        cluster.scale(2)
        client.wait_for_workers(2, timeout=PATIENCE)
        assert client.submit(sum, client.map(operator.mul, range(10), range(10))).result() == 285
        assert len(set(client.run(lambda: os.environ["SLURM_JOB_ID"]).values())) == 2
        assert isinstance(client.submit(operator.truediv, 1, 0).exception(), ZeroDivisionError)
        cluster.scale(0)
        wait_until(lambda: "RUNNING" not in states("--name", "dask"), "the workers' jobs to end")


if __name__ == "__main__":
    main()
