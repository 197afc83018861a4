#!/bin/bash
# ReFrame runs tests as jobs: one over two nodes, one that is not eligible yet, and one that fails.
set -euo pipefail

cat >settings.py <<'PYTHON'
site_configuration = {
    "systems": [{
        "name": "lab",
        "hostnames": [".*"],
        "partitions": [{"name": "main", "scheduler": "slurm", "launcher": "srun", "environs": ["builtin"]}],
    }],
}
PYTHON
cat >checks.py <<'PYTHON'
import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.builtins import run_before, sanity_function


class Nodes(rfm.RunOnlyRegressionTest):
    valid_systems = valid_prog_environs = ["*"]
    executable = "printenv SLURMD_NODENAME"

    @sanity_function
    def each_task_has_a_node(self):
        return sn.assert_eq(sn.count_uniq(sn.extractall(r"^n\d$", self.stdout)), self.num_tasks)


@rfm.simple_test
class Wide(Nodes):
    num_tasks = 2
    num_tasks_per_node = 1


@rfm.simple_test
class Later(Nodes):
    @run_before("run")
    def put_off(self):
        self.job.options = ["--begin=now+5"]


@rfm.simple_test
class Broken(Nodes):
    executable = "false"
PYTHON

if reframe -C settings.py -c checks.py --run --report-file report.json; then
    echo "the broken test has passed"
    exit 1
fi
python3 - <<'PYTHON'
import json

cases = json.load(open("report.json"))["runs"][0]["testcases"]
results = {case["name"]: case["result"] for case in cases}
assert results == {"Wide": "pass", "Later": "pass", "Broken": "fail"}, results
PYTHON
