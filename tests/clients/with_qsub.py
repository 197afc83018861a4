#!/usr/bin/env python3
"""dask-jobqueue's PBSCluster and SGECluster start workers through qsub, compute, and end them with qdel."""

import operator
import os

from dask_jobqueue import PBSCluster, SGECluster
from dask_jobqueue.core import JobQueueCluster
from distributed import Client
from queue_of_jobs import PATIENCE, states, wait_until


def compute(kind: type[JobQueueCluster], id_variable: str) -> None:
    cluster = kind(
        cores=1,
        memory="1GB",
        job_name=kind.__name__,
        log_directory=os.path.abspath("logs"),
        nanny=False,
        scheduler_options={"host": "127.0.0.1", "dashboard_address": None},
        worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"],
    )
    with cluster, Client(cluster) as client:
        cluster.scale(2)
        client.wait_for_workers(2, timeout=PATIENCE)
        assert client.submit(sum, client.map(operator.mul, range(10), range(10))).result() == 285
        assert len(set(client.run(lambda: os.environ[id_variable]).values())) == 2
        cluster.scale(0)
        wait_until(lambda: "RUNNING" not in states("--name", kind.__name__), "the workers' jobs to end")


if __name__ == "__main__":
    compute(PBSCluster, "PBS_JOBID")
    compute(SGECluster, "JOB_ID")
