"""The REST API: a generated client, the document against the answers, a provider's tokens, and the limits."""

import http.client
import importlib
import json
import select
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jwt
from checks import expect, shell, until
from cryptography.hazmat.primitives.asymmetric import rsa

ADDRESS = ("127.0.0.1", 6820)
SOCKET = "/srv/work/rest.sock"
API, DB = "/slurm/v0.0.42", "/slurmdb/v0.0.42"
JOB = {"script": "#!/bin/sh\ntrue", "environment": ["A=1"], "current_working_directory": "/srv/work", "hold": True}


def token(user: str) -> str:
    return shell(f"scontrol token username={user}").removeprefix("SLURM_JWT=")


def ask(key: str, method: str, path: str, body: object = None) -> tuple[int, Any]:
    connection = http.client.HTTPConnection(*ADDRESS)
    connection.request(method, path, None if body is None else json.dumps(body), {"X-SLURM-USER-TOKEN": key})
    response = connection.getresponse()
    text = response.read()
    return response.status, json.loads(text) if response.getheader("Content-Type") == "application/json" else text


def generated_client() -> None:
    shell("slurmrestd --generate-openapi-spec -d v0.0.42 -s slurmctld >api.json; echo 'post_hooks: []' >generator.yaml")
    shell("openapi-python-client generate --path api.json --meta none --config generator.yaml --fail-on-warning")
    sys.path.insert(0, ".")
    package, models = (importlib.import_module(f"slurm_rest_api_client{part}") for part in ("", ".models"))
    client = package.AuthenticatedClient("http://%s:%d" % ADDRESS, token("user1"))

    def call(operation: str, *arguments: str, **body: object) -> Any:
        module = importlib.import_module(f"slurm_rest_api_client.api.slurm.slurm_v0042_{operation}")
        return module.sync(*arguments, client=client, **body)

    job = models.V0042JobDescMsg(
        script="#!/bin/sh\nexec /bin/sleep 600",
        environment=["A=1"],
        current_working_directory="/srv/work",
        tres_per_job="gres/gpu:2",
        time_limit=models.V0042Uint32NoValStruct(set_=True, number=15),
    )
    number = str(call("post_job_submit", body=models.V0042JobSubmitReq(job=job)).job_id)
    until("the job to run", lambda: call("get_job", number).jobs[0].job_state == ["RUNNING"])
    expect("a generated client submits", shell(f"squeue -h -j {number} -o '%u %l %N'"), "user1 15:00 g1")
    expect("and cancels", call("delete_job", number).errors, [])
    until("the job to end", lambda: call("get_job", number).jobs[0].job_state == ["CANCELLED"])


def undeclared(document: Any, schema: Any, value: Any, path: str) -> Iterator[str]:
    """The places where a value is not what a document says."""
    if "$ref" in schema:
        yield from undeclared(document, document["components"]["schemas"][schema["$ref"].split("/")[-1]], value, path)
        return
    kinds: dict[str, list[type]] = {
        "object": [dict],
        "array": [list],
        "string": [str],
        "integer": [int],
        "number": [int, float],
    }
    if type(value) not in kinds.get(schema.get("type"), [bool]):
        yield f"{path} is {value!r}"
    elif isinstance(value, list):
        for item in value:
            yield from undeclared(document, schema["items"], item, f"{path}[]")
    elif "properties" in schema:
        for key, item in value.items():
            member = schema["properties"].get(key)
            yield from undeclared(document, member, item, f"{path}.{key}") if member else [f"{path}.{key} is not there"]


def answers_match_the_document() -> None:
    shell("""
        sbatch -Q -W --wrap 'srun true'
        sbatch -Q -L solver --gres=gpu:1 --mail-type=ALL,TIME_LIMIT --wrap 'exec sleep 600'; await 3 RUNNING
        sbatch -Q -H -a 1-4 --wrap true
        scontrol create reservation=course start=now+1day duration=60 nodes=c1 users=user1
        sacctmgr -i add coordinator account=physics names=user1
    """)
    root, document = token("root"), ask("", "GET", "/openapi/v3")[1]
    names = {"job_id": "3", "node_name": "g1", "partition_name": "main", "reservation_name": "course"}
    names |= {"account_name": "physics", "name": "user1", "qos": "short", "cluster_name": "lab"}
    problems: list[object] = []
    count = 0
    for path, methods in document["paths"].items():
        if "get" in methods and "reconfigure" not in path:
            status, answer = ask(root, "GET", path.format(**names) + "?with_assocs=true&with_coords=true")
            schema = methods["get"]["responses"]["200"]["content"]["application/json"]["schema"]
            problems += [(path, status, answer["errors"])] if answer["errors"] else []
            problems += [(path, problem) for problem in undeclared(document, schema, answer, "")]
            count += 1
    expect(f"the answers of {count} routes are as the document says", (problems, count > 60), ([], True))
    jobs = [json.loads(shell("squeue --json -j 3")), ask(root, "GET", f"{API}/job/3")[1]]
    for listed in jobs:
        del listed["jobs"][0]["end_time"], listed["jobs"][0]["priority"]
    expect("a job is what squeue --json prints", jobs[0]["jobs"], jobs[1]["jobs"])


def accounts() -> None:
    root, limit = token("root"), {"max": {"wall_clock": {"per": {"job": {"set": True, "number": 60}}}}}
    rules = {"fairshare": 3, "grptres": [{"type": "gres", "name": "gpu", "count": 2}], "maxwalldurationperjob": 90}
    requests = [
        ("qos", {"qos": [{"name": "short", "priority": 10, "flags": ["DENY_LIMIT"], "limits": limit}]}),
        ("accounts_association", {"association_condition": {"accounts": ["physics"], "association": rules}}),
        ("accounts", {"accounts": [{"name": "physics", "description": "lasers", "organization": "uni"}]}),
        ("users_association", {"association_condition": {"users": ["user1", "user3"], "accounts": ["physics"]}}),
        ("associations", {"associations": [{"account": "physics", "user": "user2", "max": {"jobs": {"active": 5}}}]}),
        ("users", {"users": [{"name": "user2", "administrator_level": ["Operator"]}]}),
    ]
    for route, body in requests:
        expect(f"a user cannot post {route}", ask(token("user4"), "POST", f"{DB}/{route}", body)[0], 500)
        expect("and root can", ask(root, "POST", f"{DB}/{route}", body)[1]["errors"], [])
    expect("an empty account is not all", ask(root, "DELETE", f"{DB}/association?user=user1&account=")[0], 422)
    expect("a user is taken out", ask(root, "DELETE", f"{DB}/association?user=user3&account=Physics")[0], 200)
    shown = "sacctmgr -nP show assoc account=physics format=user,share,grptres,maxjobs,maxwall | sort -r"
    wanted = {"|3|gres/gpu=2||01:30:00", "user1|1|||01:30:00", "user2|1||5|01:30:00"}
    expect("sacctmgr shows it all", set(shell(shown).split()), wanted)
    expect("and the QOS", shell("sacctmgr -nP show qos short format=priority,flags,maxwall"), "10|DenyOnLimit|01:00:00")
    for route, query in ("qos", "name=short"), ("associations", "account=physics"):
        before = ask(root, "GET", f"{DB}/{route}?{query}")[1][route]
        expect(f"{route} that were read can be sent back", ask(root, "POST", f"{DB}/{route}", {route: before})[0], 200)
        expect("and stay as they were", ask(root, "GET", f"{DB}/{route}?{query}")[1][route], before)


def provider_tokens() -> None:
    key, other = (rsa.generate_private_key(65537, 2048) for _ in range(2))
    public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "one"}
    Path("/srv/etc/jwks.json").write_text(json.dumps({"keys": [{"kty": "EC", "kid": "two"}, public]}))
    claims = {"preferred_username": "user3", "aud": "portal", "exp": int(time.time()) + 600}

    def verdict(signed: str) -> object:
        status, answer = ask(signed, "GET", f"{API}/jobs")
        return answer["meta"]["client"]["user"] if status == 200 else status

    expect("a provider's token names its user", verdict(jwt.encode(claims, key, "RS256", {"kid": "one"})), "user3")
    for what, signed in {
        "another key": jwt.encode(claims, other, "RS256", {"kid": "one"}),
        "another algorithm": jwt.encode(claims, key, "PS256", {"kid": "one"}),
        "no signature": jwt.encode(claims, "", "none"),
        "the public key as a secret": jwt.encode(claims, public["n"], "HS256", {"kid": "one"}),
        "an end that is past": jwt.encode(claims | {"exp": int(time.time()) - 5}, key, "RS256"),
        "an unknown user": jwt.encode(claims | {"preferred_username": "stranger"}, key, "RS256"),
    }.items():
        expect(f"one with {what} is refused", verdict(signed), 401)
    for user, status in ("user1", 401), ("root", 200):
        answer = ask(token(user), "POST", f"{API}/job/submit", {"job": JOB | {"user_id": "user3"}})
        expect(f"{user} submits with another's user_id", answer[0], status)
    expect("and the one job is that user's", shell("squeue -h -u user3 -o %u"), "user3")


def status_of(request: str, address: Any = ADDRESS) -> str:
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as connection:
        connection.connect(address)
        connection.sendall(request.encode())
        return connection.recv(100).decode().split()[1]


def limits(silent: socket.socket) -> None:
    key = token("user1")
    head = f"HTTP/1.1\r\nX-SLURM-USER-TOKEN: {key}\r\n"
    expect("the Unix socket serves", status_of(f"GET {API}/ping {head}\r\n", SOCKET), "200")
    expect("but not without a token", status_of(f"GET {API}/ping HTTP/1.1\r\n\r\n", SOCKET), "401")
    expect(
        "a large body is refused unread", status_of(f"POST {API}/job/1 {head}Content-Length: 9000000\r\n\r\n"), "413"
    )
    statuses = [ask(each, "POST", f"{API}/job/1", "x" * 30_000_000)[0] for each in (key, "wrong")]
    expect("a client that sends it all reads why", statuses, [413, 401])
    deep = f"POST {API}/job/1 {head}Content-Length: 5000\r\n\r\n{'[' * 5000}"
    expect("a deep body is refused", status_of(deep), "400")
    stalled = [socket.create_connection(ADDRESS) for _ in range(300)]
    for connection in stalled:
        connection.sendall(f"POST {API}/job/submit {head}Content-Length: 100\r\n\r\n{{".encode())
    expect("one user's stalled requests keep nobody else out", ask(token("user2"), "GET", f"{API}/jobs")[0], 200)
    answered = select.select(stalled, [], [], 120)[0]
    expect("and those past the limit are refused", answered[0].recv(12), b"HTTP/1.1 429")
    for connection in stalled:
        connection.close()
    silent.settimeout(120)
    expect("a silent client is let go", silent.recv(1000)[:12] in (b"", b"HTTP/1.1 408"), True)


def main() -> None:
    expect("it does not serve as root", subprocess.run(["slurmrestd", "%s:%d" % ADDRESS], timeout=60).returncode, 1)
    server = subprocess.Popen(["slurmrestd", "-u", "user4", "%s:%d" % ADDRESS, f"unix:{SOCKET}"])
    until("slurmrestd", Path(SOCKET).exists)
    silent = socket.create_connection(ADDRESS)
    generated_client()
    expect("it has given up root", shell(f"ps -o user= -p {server.pid}"), "user4")
    accounts()
    answers_match_the_document()
    provider_tokens()
    limits(silent)
    shell("scancel -u root")
    server.terminate()


main()
