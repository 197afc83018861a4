"""The page of a cluster of 500 nodes, asked what people come to ask. And Prometheus on its metrics."""

import json
import random
import re
import shlex
import subprocess
import time
import urllib.parse
import urllib.request
import zlib
from pathlib import Path

from browser import SITE, Viewer, viewers
from checks import expect, shell, until

HOSTILE = "<img src=x onerror=document.title=1>\"'&amp;"
LONG = "finetune_" + "lr0.0003_batch128_" * 12 + "seed7"
COLUMNS = "JobIDRaw JobID JobName UID GID User Group Account QOS Partition State ExitCode Submit Eligible Start End"


def import_history() -> None:
    """Four weeks of large jobs, for the charts."""
    dice, now = random.Random(1), int(time.time())
    lines = [["rota-export", "1"], ["columns", "slurm", "ClusterName", "Taken"], ["slurm", "lab", str(now)]]
    lines.append(["columns", "history", *COLUMNS.split(), "TimelimitRaw", "NodeList", "AllocTRES", "ReqTRES"])
    for job in range(1, 251):
        user, start, wait = job % 4 + 1, now - (260 - job) * 9000, int(dice.expovariate(1 / 1500))
        who = [f"600{user}", f"600{user}", f"user{user}", f"user{user}", "physics" if user < 3 else "biology", "normal"]
        on_cpus = ("main", "c[100-219]", "cpu=960,mem=120G,node=120")
        partition, nodes, tres = ("gpu", "g[11-30]", "cpu=160,gres/gpu=80,mem=20G,node=20") if job % 3 == 0 else on_cpus
        times = map(str, [start - wait, start - wait, start, start + dice.randrange(3000, 40000)])
        lines.append(["history", str(job), str(job), "old", *who, partition, "COMPLETED", "0:0", *times, "720"])
        lines[-1] += [nodes, tres, tres]
    checksum = 0
    with open("export", "wb") as file:
        for line in ("\t".join(fields).encode() for fields in [*lines, ["end"]]):
            checksum = zlib.crc32(line, checksum)
            file.write(b"%s\t%08x\n" % (line, checksum))
    shell("rota import export >import.log 2>&1 || { cat import.log >&2; false; }")


def submit(user: str, options: str, command: str = "exec sleep 3000") -> str:
    return shell(f"become {user} sbatch --parsable -o /dev/null {options} --wrap '{command}'")


def fill() -> dict[str, str]:
    shell("""
        sacctmgr -i add account science fairshare=3
        sacctmgr -i add account physics parent=science fairshare=3; sacctmgr -i add account biology parent=science
        sacctmgr -i add user user1,user2 account=physics; sacctmgr -i add user user3,user4 account=biology
        scontrol update nodename=g01 state=drain reason='fan is loud'
        daemon kill g02
        scontrol create reservation=course start=now duration=600 nodes=g03 users=user4
    """)
    import_history()
    jobs = {
        "month": submit("user1", "-J month -p long --exclusive -t 30-0"),
        "hour": submit("user1", "-J hour -w c002 --exclusive -t 60"),
        "train": submit("user2", f"-J {LONG} -p gpu -w g04 --gres=gpu:3 -c 8 --mem=14848 -t 8:00:00"),
        "strander": submit("user3", f"-J {shlex.quote(HOSTILE)} -p gpu -w h01 -c 64 -t 4:00:00"),
        "hidden": submit("user4", "-J classified -p secret -w c004 -c 4 -t 90"),
        "memory": submit("user2", "-J hungry -p gpu -w g04 --mem=250000 -t 60"),
        "later": submit("user2", "-J later -p long -t 60"),
    }
    for node in range(10, 70):
        submit(f"user{node % 4 + 1}", f"-J fold-{node} -w c0{node} -c {node % 8 + 1} -t {node * 7 % 300 + 20}")
    shell("become user3 bash -c 'for i in {1..300}; do sbatch -Q -J sweep-$i -w c002 -c 8 -t 30 --wrap true; done'")
    jobs["failed"] = submit("user1", "-J broken -t 5", "exit 3")
    shell(f"await {jobs['failed']} FAILED; await -- bash -c 'sinfo -h -n g02 -o %t | grep -F \"*\"'")
    return jobs


def first_page(viewer: Viewer, jobs: dict[str, str]) -> None:
    viewer.open("")
    viewer.look("first")
    models = [
        ["a100", "145", "4 each on g[05-40]; 1 on g04", "3", "12 (4 drained, 4 not responding, 4 reserved)"],
        ["h100", "120", "8 each on h[02-16]", "0", "8 (no CPU or memory left)"],
        ["t4", "0", "", "0", "8 (partition closed)"],
    ]
    viewer.expect("only GPUs that a job could have are free", viewer.rows("models"), models)
    viewer.expect("and counted", "GPUs free 265 3 in use, 28 unavailable" in viewer.text("#totals"), True)
    offers = {(partition, time) for _, time, partition, _ in viewer.rows("offers")}
    viewer.expect("offers keep to open partitions and MaxTime", offers, {("main", "up to 2 d"), ("gpu", "up to 1 d")})
    failed = viewer.rows("ended")[0]
    viewer.expect(
        "a job that has failed stays", [failed[0], failed[4]], [jobs["failed"], "failed it exited with code 3"]
    )

    viewer.page.clock.install()
    viewer.open("")
    viewer.page.evaluate("scrollTo(0, 1200); document.querySelector('main').id = 'old'")
    viewer.page.clock.fast_forward(31_000)
    until("the page to renew itself", lambda: viewer.page.locator("#old").count() == 0)
    viewer.expect("renewing the page keeps the scrolling", viewer.page.evaluate("scrollY"), 1200)


def finding(viewer: Viewer, jobs: dict[str, str]) -> None:
    viewer.search("sweep-250")
    viewer.look("search")
    viewer.expect("the 250th is found by name", [row[1] for row in viewer.rows("waiting")], ["sweep-250"])
    viewer.open("")
    viewer.follow("#waiting", "Show all")
    viewer.follow("#waiting", "Next")
    viewer.follow("#waiting", "Next")
    viewer.expect("and by turning pages", [row[4] for row in viewer.rows("waiting") if row[1] == "sweep-250"], ["250"])
    viewer.follow("#waiting", "sweep-250")
    viewer.open(viewer.page.url.removeprefix(SITE))
    viewer.look("waiting-job")
    viewer.expect("its page has its place", "It is number 250 of 300 in partition main" in viewer.text("main"), True)

    viewer.open("jobs?q=later")
    date, start = shell(f"date -d $(squeue -h -j {jobs['later']} -o %S) '+%-d %b'"), viewer.rows("waiting")[0][5]
    viewer.expect(
        "a start a month away has its date", (date in start, bool(re.search("in (29|30) d", start))), (True, True)
    )
    viewer.open(f"job/{jobs['memory']}")
    viewer.look("job-short-of-memory")
    viewer.open(f"job/{jobs['train']}")
    viewer.look("running-job")
    viewer.expect("a long name can be read whole", viewer.text("#facts dd >> nth=0"), LONG)
    viewer.open(f"job/{jobs['failed']}")
    viewer.look("failed-job")
    told = [part in viewer.text("main") for part in ("it exited with code 3", "CPU efficiency", "Memory efficiency")]
    viewer.expect("an ended job has what rota why and seff say", told, [True] * 3)
    viewer.open("jobs?state=ended")
    viewer.follow("#ended", "Older")
    viewer.expect("ended jobs go on", (len(viewer.rows("ended")), viewer.rows("ended")[0][1]), (100, "old"))


def other_pages(viewer: Viewer, jobs: dict[str, str]) -> None:
    paths = ["nodes", "node/g04", "node/c004", "gpus", "user/user4", "account/science", "history", "shares", "plan"]
    for path in [f"job/{jobs['strander']}", "", "jobs?q=" + urllib.parse.quote(HOSTILE), "nodes?page=5", *paths]:
        viewer.open(path)
        leaks = re.findall("secret|classified|vault|v100", viewer.page.content())
        elements = viewer.page.locator("img").count()
        viewer.expect(f"/{path} has nothing hidden, and users' text as text", (leaks, elements), ([], 0))
        if path in paths:
            viewer.look(path.replace("/", "-"))
    viewer.open(f"job/{jobs['hidden']}", 404)
    viewer.open("node/vault1", 404)
    viewer.open(f"job/{jobs['strander']}")
    viewer.expect("a name is what was typed", viewer.text("#facts dd >> nth=0"), HOSTILE)

    viewer.open("shares")
    physics = next(row for row in viewer.rows("shares") if row[0] == "physics")
    viewer.expect("a share says of what", physics[1], "75.0% of science")
    viewer.open("user/user1")
    viewer.expect(
        "usage is in hours", bool(re.search(r"CPU-hours [1-9][\d,]+ in 28 days", viewer.text("#totals"))), True
    )
    viewer.open("history")
    for chart in "cpu", "gpu", "wait":
        bars = viewer.page.locator(f"#{chart}-chart .bars span:not([style^='--height:0.0%'])").count()
        viewer.expect(f"the {chart} chart has weeks of bars", bars > 20, True)

    viewer.open("")
    boxes = [viewer.page.locator(it).first.bounding_box() for it in ("#plan", ".track", ".track [title*=' hour:']")]
    plan, track, hour = (box or {"width": 0, "height": 0} for box in boxes)
    viewer.expect("the plan fits a screen", 0 < plan["height"] < 600, True)
    viewer.expect("an hour is no sliver beside a month", hour["width"] > track["width"] / 5, True)


def prometheus() -> None:
    target = {"job_name": "rota", "scrape_interval": "5s", "static_configs": [{"targets": ["127.0.0.1:8080"]}]}
    Path("prometheus.yml").write_text(json.dumps({"scrape_configs": [target]}))
    command = "prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:9090"
    subprocess.Popen(command.split(), stderr=subprocess.DEVNULL)


def sample(query: str) -> str | None:
    try:
        with urllib.request.urlopen(
            "http://127.0.0.1:9090/api/v1/query?" + urllib.parse.urlencode({"query": query})
        ) as it:
            return next((str(row["value"][1]) for row in json.load(it)["data"]["result"]), None)
    except OSError:
        return None


def main() -> None:
    jobs = fill()
    prometheus()
    for viewer in viewers("large"):
        first_page(viewer, jobs)
        finding(viewer, jobs)
        other_pages(viewer, jobs)
    until("Prometheus to scrape", lambda: sample("sum(rota_nodes)"))
    queries = ["sum(rota_nodes)", 'sum(rota_jobs{state="pending"})', 'rota_jobs{partition="secret"}']
    expect(
        "Prometheus has the nodes and the queue, and no hidden name", list(map(sample, queries)), ["500", "302", None]
    )


main()
