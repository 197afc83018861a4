#!/bin/bash
# Snakemake's Slurm executor runs a workflow, notices a failure, and cancels its jobs when it is interrupted.
set -euxo pipefail

cat >Snakefile <<'RULES'
rule total:
    input: "a.part", "b.part"
    output: "total"
    shell: "cat {input} >{output}"

rule part:
    output: "{name}.part"
    threads: 2
    shell: "echo {wildcards.name} $SLURM_CPUS_PER_TASK $SLURM_STEP_ID >{output}"

rule broken:
    output: "never"
    shell: "exit 3"

rule endless:
    output: "later"
    shell: "echo $SLURM_JOB_ID >started; sleep 600"
RULES
make=(snakemake --executor slurm --nolock --jobs 4 --seconds-between-status-checks 1 --slurm-init-seconds-before-status-checks 1
    --default-resources slurm_partition=main mem_mb=500 runtime=10 --)

# Side by side, as the executor sleeps for ten seconds and more between looks at its jobs.
"${make[@]}" total &
succeeding=$!
"${make[@]}" never 2>broken.log &
failing=$!

is_cancelled_by_an_interrupt() {
    rm -f started
    env --default-signal=INT "${make[@]}" later &
    local interrupted=$!
    until [[ -s started ]]; do sleep 0.1; done
    kill -INT $interrupted
    wait $interrupted || true
    [[ $(sacct -X -n -P -j "$(cat started)" -o state) == CANCELLED* ]] || { scancel "$(cat started)"; return 1; }
}
# Snakemake empties its list of jobs while it asks after them, and an interrupt just then cancels nothing.
for try in 1 2 3 4 5; do
    if is_cancelled_by_an_interrupt; then break; fi
    ((try < 5))
done

if wait $failing; then exit 1; fi
grep "SLURM status is: 'FAILED'" broken.log

wait $succeeding
[[ $(xargs <total) == 'a 2 0 b 2 0' ]]
