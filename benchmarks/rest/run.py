"""Fuzz real Gitea and Kinto: beside Schemathesis (`peer`), or in the four mixes (`mixes`). Needs root.

Every run has new data and namespaces of its own. Runs that are already in the output folder are kept, so the
benchmark can be taken a part at a time.
"""

import argparse
import collections
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
import servers

HERE = Path(__file__).resolve().parent
PAYLOADS = ["--llm-payloads", str(HERE / "model-written" / "gitea-payloads.json")]
GUIDED = ["--explorer", "llm_guided", "--agent", "inbox"]
OURS = {
    "frontier-fuzzer": [],
    "dictionary+bfs": ["--explorer", "bfs"],
    "dictionary+guided": GUIDED,
    "payloads+bfs": [*PAYLOADS, "--explorer", "bfs"],
    "payloads+guided": [*PAYLOADS, *GUIDED],
}
PEER = "schemathesis"
Result = dict[str, Any]


def answer_inbox(out: Path) -> None:
    """Give each request for plans the answer that a model wrote for that round of an earlier run."""
    for request in out.glob("*/inbox/*/request.md"):
        stored, answer = (
            HERE / "model-written" / f"{request.parent.name}.json",
            request.with_name("answer.json"),
        )
        if stored.exists() and not answer.exists():
            answer.write_bytes(stored.read_bytes())


def run_ours(
    server: servers.Server, tool: str, seed: int, seconds: int, out: Path
) -> Iterator[tuple[str, str, int, str]]:
    command = [
        sys.executable,
        "-m",
        "fuzzer",
        "rest",
        "run",
        "--spec",
        server.spec,
        "--target",
        server.target,
    ]
    command += ["--auth-header", f"Authorization: {server.authorization}", "--time-budget", str(seconds)]
    command += ["--seed", str(seed), "--log-dir", str(out), "--config-label", tool, *OURS[tool]]
    with (out / "output.txt").open("w") as output:
        fuzzer = subprocess.Popen(command, stdout=output, stderr=output)
    while fuzzer.poll() is None:
        answer_inbox(out)
        time.sleep(0.2)
    if fuzzer.returncode:
        sys.exit(f"the fuzzer failed; see {out}/output.txt")
    for record in map(json.loads, max(out.glob("*/log.jsonl")).read_text().splitlines()):
        if record["type"] == "request":
            path = record["path"].partition("?")[0]
            yield record["operation"].split()[0], path, record["status"], record.get("error", "")


def run_peer(
    server: servers.Server, seed: int, seconds: int, out: Path
) -> Iterator[tuple[str, str, int, str]]:
    """With the settings that favour it: our two checks alone, no shrinking, and no made-up credentials."""
    command = [str(servers.PYTHON / "schemathesis"), "run", server.spec, "--url", server.target]
    command += ["--header", f"Authorization: {server.authorization}", "--max-time", str(seconds)]
    command += ["--seed", str(seed), "--checks", "not_a_server_error,response_schema_conformance"]
    command += ["--generation-with-security-parameters", "false", "--generation-database", "none"]
    command += [
        "--suppress-health-check",
        "all",
        "--continue-on-failure",
        "--no-shrink",
        "--max-redirects",
        "0",
    ]
    with (out / "output.txt").open("w") as output:
        subprocess.run([*command, "--report-har-path", "run.har"], stdout=output, stderr=output, cwd=out)
    for entry in json.loads((out / "run.har").read_text())["log"]["entries"]:
        request, reply = entry["request"], entry["response"]
        path = urlsplit(request["url"]).path.removeprefix(urlsplit(server.target).path)
        text = reply["content"].get("text", "")
        message = re.match(r'\{"message":"(.*?)","', text)
        yield request["method"], path, reply["status"], message[1] if message else text


def causes_in_tracebacks(log: Path) -> set[str]:
    """Kinto gives one page for every failure, so a cause is an exception and the line that raised it."""
    pattern = r'File "[^"]*?([^"/]+/[^"/]+)", line (\d+).*\n(?:  .*\n)*?(\w[\w.]*)'
    last_frames = (
        re.search(pattern, "File " + traceback.rpartition("\n  File ")[2])
        for traceback in re.findall(r"Traceback \(most.*\n(?:  .*\n)+.*", log.read_text(errors="replace"))
    )
    # The log's own formatter fails on some messages; no reply comes of that.
    return {f"{m[3]} at {m[1]}:{m[2]}" for m in last_frames if m and "logging" not in m[1]}


def measure(name: str, tool: str, seed: int, seconds: int, out: Path) -> Result:
    """Both tools are scored alike, from the method, URL and reply of each request."""
    load = os.getloadavg()[0]
    with servers.SERVERS[name](out / "server.log") as server:
        paths = httpx.get(server.spec, trust_env=False).json()["paths"]
        sent = list(
            run_peer(server, seed, seconds, out)
            if tool == PEER
            else run_ours(server, tool, seed, seconds, out)
        )
    routes = [
        (method.upper(), re.compile(re.sub(r"\\\{.*?\\\}", "[^/]+", re.escape(path))), path)
        for path in sorted(paths, key=lambda path: -len(re.sub(r"\{.*?\}", "", path)))
        for method in paths[path]
    ]
    working = {
        next(
            (f"{method} {path}" for verb, route, path in routes if verb == method and route.fullmatch(url)),
            "",
        )
        for method, url, status, _ in sent
        if 200 <= status < 300
    } - {""}
    # A cause is the start of the message, before any detail.
    causes = {re.split(r"[:\[/\d]", said)[0].strip() for _, _, status, said in sent if status >= 500}
    result = {
        "load": load,
        "requests": len(sent),
        "2xx": len(working),
        "2xx under /repos": sum(" /repos" in operation for operation in working),
        "causes": sorted(causes_in_tracebacks(out / "server.log") if name == "kinto" else causes),
    }
    return result | (replay_scripts(name, out) if tool == "frontier-fuzzer" else {})


def replay_scripts(name: str, out: Path) -> Result:
    """Run the script of each server error against a new, empty server."""
    scripts = sorted(max(out.glob("*/log.jsonl")).parent.glob("findings/*-server-error.sh"))
    with servers.SERVERS[name](out / "replay.log") as server:
        environ = {"PATH": os.environ["PATH"], "AUTH_AUTHORIZATION": server.authorization}
        codes = [subprocess.run([script], env=environ, capture_output=True).returncode for script in scripts]
    return {"scripts": len(codes), "scripts that repeat": codes.count(1)}


def result_of(name: str, tool: str, seed: int, args: argparse.Namespace) -> Result:
    out = args.out.resolve() / name / f"{tool}-{args.seconds}s-{seed}"
    if not (out / "result.json").exists():
        out.mkdir(parents=True, exist_ok=True)
        print(f"running {tool} on {name}, seed {seed}", file=sys.stderr)
        job = json.dumps([name, tool, seed, args.seconds, str(out)])
        subprocess.run(servers.isolated([sys.executable, __file__, "inside", job]), check=True)
    result: Result = json.loads((out / "result.json").read_text())
    return result


def show(name: str, tool: str, results: list[Result]) -> None:
    counted = [{**result, "causes": len(result["causes"])} for result in results]
    figures = "; ".join(f"{key} {', '.join(f'{run[key]:.4g}' for run in counted)}" for key in counted[0])
    print(f"{name}, {tool}: {figures}")


def compare_with_peer(name: str, args: argparse.Namespace) -> bool:
    ours, theirs = (
        [result_of(name, tool, seed, args) for seed in args.seeds] for tool in ("frontier-fuzzer", PEER)
    )
    show(name, "frontier-fuzzer", ours)
    show(name, PEER, theirs)
    found = collections.Counter(cause for result in ours for cause in result["causes"])
    their_causes = sorted({cause for result in theirs for cause in result["causes"]})
    for cause in their_causes:
        print(f"  its cause `{cause}`: in {found[cause]} of our {len(ours)} runs")
    ratio = statistics.median(run["2xx"] for run in ours) / max(run["2xx"] for run in theirs)
    goals = {
        f"our median is {ratio:.2f} times its best": ratio >= (3 if name == "gitea" else 1),
        "every cause that it finds": all(found[cause] for cause in their_causes),
    }
    if name == "gitea":
        goals["over 80 under /repos"] = min(run["2xx under /repos"] for run in ours) > 80
    for goal, met in goals.items():
        print(f"  {'met' if met else 'MISSED'}: {goal}")
    return all(goals.values())


def main() -> int:
    if sys.argv[1:2] == ["inside"]:
        name, tool, seed, seconds, out = json.loads(sys.argv[2])
        Path(out, "result.json").write_text(
            json.dumps(measure(name, tool, seed, seconds, Path(out)), indent=1)
        )
        return 0
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("peer", "mixes"))
    parser.add_argument("--servers", nargs="+", choices=servers.SERVERS, default=list(servers.SERVERS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--out", type=Path, default=Path("out/rest-benchmark"))
    args = parser.parse_args()
    servers.install()
    if args.what == "peer":
        verdicts = [compare_with_peer(name, args) for name in args.servers]
        return 0 if all(verdicts) else 1
    for tool in list(OURS)[1:]:
        show("gitea", tool, [result_of("gitea", tool, seed, args) for seed in args.seeds])
    return 0


if __name__ == "__main__":
    sys.exit(main())
