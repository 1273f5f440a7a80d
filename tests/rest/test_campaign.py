"""Whole campaigns against a real OpenAPI 3.1 server."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.rest import shop
from tests.rest.support import fuzzer, run_shop, shop_server

ORDER = "/shops/{owner}/{shop}/orders/{index}"
NEED_THE_VOUCHER = {"POST /vouchers", "POST /shops/{owner}/{shop}/unlock", "GET /shops/{owner}/{shop}/vault"}


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    return run_shop(tmp_path_factory.mktemp("shop"), "--fail-on-finding", "--verbose", requests=1200)


def test_everything_that_needs_no_secret_gets_a_2xx(campaign):
    assert set(campaign.records[0]["operations"]) - campaign.working == NEED_THE_VOUCHER
    assert campaign.summary["operations_2xx"] == len(campaign.working)
    assert campaign.summary["requests"] == len(campaign.requests) == 1200
    assert campaign.summary["depth"] >= 3
    assert campaign.code == 1


def test_each_planted_flaw_is_one_minimised_finding(campaign):
    chain = ["POST /my/shops", "POST /shops/{owner}/{shop}/orders"]
    (error,) = [f for f in campaign.findings("server error") if "by zero" in f["what"]]
    assert (error["sequence"], error["state"]) == ([*chain, f"GET {ORDER}/share"], "minimised")
    steps = json.loads((campaign.folder / error["script"]).with_suffix(".json").read_text())["steps"]
    assert steps[-1]["path"].endswith("/share?people=0")
    assert json.loads(steps[1]["body"]).keys() == {"count"}

    (violation,) = [f for f in campaign.findings("schema violation") if f["where"] == "Order"]
    assert violation["what"] == "count is string, not integer"
    assert violation["sequence"] == [*chain, f"GET {ORDER}/receipt"]

    (survivor,) = campaign.findings("use after delete")
    assert survivor["sequence"] == [f"{method} /labels/{{name}}" for method in ("PUT", "DELETE", "GET")]


def test_every_script_repeats_its_finding_on_a_new_server(campaign):
    with shop_server() as (url, _):
        environ = {
            "PATH": os.environ["PATH"],
            "REPLAY_TARGET": url,
            "AUTH_AUTHORIZATION": f"Bearer {shop.TOKEN}",
        }
        for finding in campaign.summary["findings"]:
            script = campaign.folder / finding["script"]
            result = subprocess.run([script], env=environ, capture_output=True, text=True, errors="replace")
            assert result.stdout.endswith("the same status again\n"), (script.read_text(), result)
            assert result.returncode == 1
        refused = subprocess.run(
            [script], env=environ | {"AUTH_AUTHORIZATION": "Bearer no"}, capture_output=True
        )
        assert refused.returncode != 1


def test_our_account_survives_while_others_are_deleted(campaign):
    assert 1 in campaign.app.state.users
    assert "DELETE /users/{user_id}" in campaign.working
    assert "skipped DELETE /me" in campaign.stderr


def test_the_token_is_in_no_file_though_the_server_echoes_it(campaign):
    texts = [path.read_text() for path in campaign.folder.rglob("*") if path.is_file()]
    assert not any("s3cret" in text for text in [*texts, campaign.stderr, json.dumps(campaign.summary)])
    assert any("for [masked]" in text for text in texts)


def test_valid_requests_come_before_faults(campaign):
    valid = set()
    for request in campaign.requests:
        assert "fault" not in request or request["operation"] in valid
        valid.add(request["operation"])
    assert campaign.records[0]["type"] == "settings"
    assert campaign.records[0]["seed"] == 1


def test_verbose_shows_each_request(campaign):
    shown = [line for line in campaign.stderr.split("\n") if line.startswith("#")]
    for line, request in zip(shown, campaign.requests, strict=True):
        assert line.startswith(
            f"#{request['number']} {request['operation'].split()[0]} {request['path'][:200]}"
        )
        assert f"-> {request['status'] or 'no reply'} (" in line
    assert '\n    > {"name": "fade' in campaign.stderr
    assert "\n    < unknown voucher\n" in campaign.stderr
    assert campaign.stderr.replace("\n", "").isprintable()


def test_the_markdown_report_has_seeds_statuses_and_sequences(campaign, tmp_path):
    fuzzer("analyze", "--logs-dir", campaign.folder, "-o", tmp_path / "r.md")
    report = (tmp_path / "r.md").read_text()
    assert "| campaign | seed | seconds |" in report
    assert "| dictionary+thompson | 1 | " in report
    for status, count in campaign.summary["statuses"].items():
        assert f"\n| {status} | {count} |\n" in report
    assert f"1. POST /my/shops\n2. POST /shops/{{owner}}/{{shop}}/orders\n3. GET {ORDER}/share\n" in report
    assert "| DELETE /me | it could change or delete our account" in report


def test_findings_are_exported_once_and_as_sarif(campaign, tmp_path):
    for name in ("first", "second"):
        shutil.copytree(campaign.folder, tmp_path / "logs" / name)
    outputs = ("--export", tmp_path / "out", "--sarif", tmp_path / "r.sarif")
    assert fuzzer("analyze", "--logs-dir", tmp_path / "logs", *outputs)[0] == 0
    results = json.loads((tmp_path / "r.sarif").read_text())["runs"][0]["results"]
    names = [f"{one['ruleId']}-{one['partialFingerprints']['frontierFuzzerBug/v1']}" for one in results]
    assert sorted(names) == sorted(path.name for path in (tmp_path / "out").iterdir())
    (index,) = [n for n, one in enumerate(results) if "by zero" in one["message"]["text"]]
    assert (results[index]["level"], "{{owner}}" in results[index]["message"]["text"]) == ("error", True)

    folder = tmp_path / "out" / names[index]
    report = (folder / "report.md").read_text()
    assert "/share?people=0\n```" in report
    assert "AUTH_AUTHORIZATION=... ./reproduce.sh" in report
    assert "\\<img src=x\\>" in report.splitlines()[0]
    with shop_server() as (url, _):
        environ = {
            "PATH": os.environ["PATH"],
            "REPLAY_TARGET": url,
            "AUTH_AUTHORIZATION": f"Bearer {shop.TOKEN}",
        }
        assert subprocess.run([folder / "reproduce.sh"], env=environ, capture_output=True).returncode == 1


def test_analyze_compares_campaigns_and_keeps_text_inert(campaign, tmp_path):
    log = (campaign.folder / "log.jsonl").read_text()
    cut = log[: len(log) // 2].replace("dictionary+thompson", "a|b<i>\\u001b[2J")
    for name, text in (("whole", log), ("killed", cut)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "log.jsonl").write_text(text)
    code, table, _ = fuzzer(
        "analyze", "--logs-dir", tmp_path, "-o", tmp_path / "r.md", "-o", tmp_path / "r.html"
    )
    assert (code, "1200" in table, "\x1b" in table) == (0, True, False)
    markdown, page = (tmp_path / "r.md").read_text(), (tmp_path / "r.html").read_text()
    assert "| a\\|b\\<i\\>" in markdown
    assert "&lt;img src=x&gt;" in page
    assert not any(tag in page for tag in ("<img", "<script", "<i>"))
    killed, whole = json.loads(fuzzer("analyze", "--logs-dir", tmp_path, "--json")[1])
    assert whole | {"folder": 0, "findings": 0} == campaign.summary | {"folder": 0, "findings": 0}
    assert 0 < killed["requests"] < 1200


@pytest.mark.parametrize("explorer", ["bfs", "bfs_fast"])
def test_breadth_first_explorers_reach_the_deepest_operations(tmp_path, explorer):
    result = run_shop(tmp_path, "--explorer", explorer, requests=200)
    assert {f"GET {ORDER}/share", f"DELETE {ORDER}"} <= result.working
    assert any("fault" in request for request in result.requests)


def test_a_seed_repeats_a_campaign_in_another_process(tmp_path):
    sent = []
    for hash_seed in ("1", "2"):
        code = "import sys, pathlib; from tests.rest.support import run_shop; "
        code += "sent = run_shop(pathlib.Path(sys.argv[1]), requests=250).requests; "
        code += "print([(request['path'], request.get('body')) for request in sent])"
        environ = os.environ | {"PYTHONHASHSEED": hash_seed, "PYTHONPATH": os.pathsep.join(sys.path)}
        sent.append(subprocess.check_output([sys.executable, "-c", code, tmp_path], env=environ))
    assert sent[0] == sent[1]


def test_a_dictionary_supplies_what_cannot_be_guessed(tmp_path):
    (tmp_path / "words").mkdir()
    (tmp_path / "words" / "code.txt").write_bytes(f"\ufeff{shop.VOUCHER}\r\n\r\n".encode())
    assert (
        "POST /vouchers" in run_shop(tmp_path, "--dictionaries-dir", tmp_path / "words", requests=60).working
    )


def test_filters_read_only_and_the_length_limit(tmp_path):
    result = run_shop(tmp_path, "--read-only", "--exclude", "^GET /me$")
    assert {request["operation"].split()[0] for request in result.requests} == {"GET"}
    assert result.working == {"GET /users"}
    result = run_shop(tmp_path, "--include", "shops", "--max-sequence-length", 2, requests=100)
    assert max(len(request["sequence"]) for request in result.requests) == 2
    assert all("shops" in request["operation"] for request in result.requests)


def test_losing_the_account_ends_the_campaign(tmp_path):
    result = run_shop(tmp_path, "--allow-account-changes", requests=1000)
    assert (result.code, "no longer takes our credentials" in result.stderr) == (1, True)
    assert len(result.requests) < 1000
