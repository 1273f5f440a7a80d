"""Model-written payloads and plans, through the real bridge and a mock endpoint."""

import json
import os
from unittest import mock

import pytest

from tests.bridge.mock_model import MockModel, Silence
from tests.rest import shop
from tests.rest.support import fuzzer, run_shop

VOUCHER = {"body": {"code": shop.VOUCHER}}
SHOP = "/shops/{owner}/{shop}"


def answer(content):
    return {"answer.json": json.dumps(content)}


def using(model, tmp_path):
    """The protocol that Ollama speaks."""
    environ = model.environ("mini", tmp_path, "openai-chat") | {"FUZZER_AGENT_MODEL": "llama3"}
    return mock.patch.dict(os.environ, environ, clear=True)


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "shop.json").write_text(json.dumps(shop.make_app().openapi()))
    return tmp_path / "shop.json"


def test_batch_payloads_are_repaired_saved_and_used(tmp_path, spec):
    output = tmp_path / "payloads.json"
    script = [answer({"POST /nowhere": []}), answer({"POST /vouchers": [VOUCHER]})]
    with MockModel(script=script) as model, using(model, tmp_path):
        code, out, err = fuzzer("payloads", "--spec", spec, "-o", output, "--json")
    assert code == 0, err
    assert "`POST /nowhere` is not one of the operations" in model.requests[1].text
    assert "POST /users" in json.loads(out)["missing"]
    assert json.loads(output.read_text())["origin"] == "model-written"
    result = run_shop(tmp_path, "--llm-payloads", output, requests=60)
    assert "POST /vouchers" in result.working
    assert result.summary["label"] == "llm_pregenerated+thompson"


def test_iterative_mode_shows_earlier_payloads_and_resumes(tmp_path, spec):
    output = tmp_path / "payloads.json"
    entries = [{"body": {"code": f"code-{number}"}} for number in range(3)]
    command = ("payloads", "--spec", spec, "-o", output, "--include", "/vouchers", "--mode", "iterative")
    with (
        MockModel(script=[answer({"POST /vouchers": [e]}) for e in entries]) as model,
        using(model, tmp_path),
    ):
        assert [fuzzer(*command, "--count", count)[0] for count in (2, 3)] == [0, 0]
    assert json.loads(output.read_text())["payloads"] == {"POST /vouchers": entries}
    assert "code-1" in model.requests[2].text


def test_payloads_asked_for_during_the_run(tmp_path):
    with MockModel(answer({"POST /vouchers": [VOUCHER]})) as model, using(model, tmp_path):
        result = run_shop(
            tmp_path, "--strategy", "llm", "--include", "/vouchers", "--rate-limit", 60, requests=180
        )
    assert "POST /vouchers" in result.working
    assert result.summary["model"]["payloads"] == 1


def test_a_plan_reaches_what_search_cannot_but_not_our_account(tmp_path):
    plans = [
        [{"operation": "DELETE /users/{user_id}", "path": {"user_id": 1}}],
        [
            {"operation": "POST /my/shops", "body": {"name": "{unique}"}},
            {"operation": f"POST {SHOP}/unlock", **VOUCHER},
            {"operation": f"GET {SHOP}/vault"},
        ],
    ]
    with MockModel(answer(plans)) as model, using(model, tmp_path):
        result = run_shop(tmp_path, "--explorer", "llm_guided", "--rate-limit", 100, requests=400)
    assert "409 unlock the shop first" in model.requests[0].text
    assert not any("s3cret" in request.text for request in model.requests)
    opened = next(r for r in result.requests if r["operation"].endswith("/vault") and r["status"] == 200)
    assert opened["sequence"] == [step["operation"] for step in plans[1]]
    assert 1 in result.app.state.users


def test_a_silent_model_holds_up_no_request(tmp_path):
    with MockModel(Silence()) as model, using(model, tmp_path):
        result = run_shop(tmp_path, "--explorer", "llm_guided", "--strategy", "llm", requests=300)
    assert model.requests
    assert (result.summary["requests"], result.summary["model"]["answers"]) == (300, 0)


def test_a_wrong_key_is_said_at_once(tmp_path, spec):
    with MockModel(key="another") as model, using(model, tmp_path):
        code, _, err = fuzzer("payloads", "--spec", spec, "-o", tmp_path / "payloads.json")
    assert (code, "401" in err) == (2, True)
