"""Keeping a campaign's mutators, and carrying them to another."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fuzzer.base.errors import UsageError
from fuzzer.cli import main
from fuzzer.mutators import abi, pack, store
from fuzzer.mutators.batch import unpack

IN_C, IN_RUST = abi.EXAMPLES / "checksum.c", abi.EXAMPLES / "checksum.rs"


def test_racing_writers_of_one_name_lose_nothing(tmp_path, examples):
    def save(number):
        return store.save(tmp_path, "crc", IN_C, examples[".c"], {"branch": f"b{number}"})

    assert store.load_all(tmp_path) == []
    with ThreadPoolExecutor(3) as pool:
        saved = sorted(pool.map(save, range(3)), key=lambda mutator: mutator.name)
    assert store.load_all(tmp_path) == saved
    assert sorted(path.name for path in (tmp_path / "mutators").iterdir()) == ["crc", "crc-2", "crc-3"]
    assert {mutator.branch for mutator in saved} == {"b0", "b1", "b2"}
    assert json.loads(saved[0].source.with_suffix(".json").read_text())["format"] == 1
    assert saved[0].source.read_text() == IN_C.read_text()
    with pytest.raises(ValueError, match="name"):
        store.save(tmp_path, "../crc", IN_C, examples[".c"], {"branch": "b"})


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ("{", "not JSON"),
        ("[]", "damaged"),
        ('{"format": 2}', "upgrade"),
        ('{"format": 1}', "branch: Field required"),
    ],
)
def test_a_damaged_mutator_does_not_hide_the_rest(tmp_path, examples, record, reason):
    for name in "ab":
        store.save(tmp_path, name, IN_C, examples[".c"], {"branch": name})
    (tmp_path / "mutators/a/mutator.json").write_text(record)
    reasons = []
    assert [mutator.name for mutator in store.load_all(tmp_path, reasons.append)] == ["b"]
    assert len(reasons) == 1 and reason in reasons[0]


def test_a_pack_installs_with_pip_and_its_mutators_run(tmp_path, examples, load, capsys, monkeypatch):
    out = tmp_path / "My PNG"
    (tmp_path / "fixed.rs").write_text("""mod frontier; frontier::export!(mutate);
        fn mutate(data: &mut Vec<u8>, _: &frontier::Context) -> bool { *data = b"fixed".into(); true }""")
    store.save(out, "a", IN_RUST, examples[".rs"], {"branch": "b1", "note": "private"})
    store.save(out, "b", tmp_path / "fixed.rs", examples[".rs"], {"branch": "b2"})
    store.save(out, "c", IN_C, examples[".c"], {"branch": "b3"})
    assert main(["pack", str(out), "-o", str(tmp_path / "wheels"), "--json"]) == 0
    made = json.loads(capsys.readouterr().out)
    assert (made["name"], made["mutators"], made["left_out"]) == ("my-png", ["a", "b"], ["c"])

    install = ["install", "--no-index", "--no-deps", "--target", tmp_path / "site", made["wheel"]]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    first, second = (mutator.library for mutator in pack.installed_mutators("My_PNG"))
    assert load(first).has_repair and unpack(load(second).mutate(b"", 1, 1)) == [b"fixed"]
    records = [json.loads(library.with_suffix(".json").read_text()) for library in (first, second)]
    assert records == [{"format": 1, "branch": "b1"}, {"format": 1, "branch": "b2"}]
    assert "frontier_pack_my_png" not in sys.modules
    with pytest.raises(UsageError, match=r"not installed.*installed: .*my-png"):
        pack.installed_mutators("other")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing"], "no such folder"),
        (["."], "no Rust mutators.*--mutator"),
        ([".", "--name", 'a"b'], "name"),
    ],
)
def test_pack_refuses(tmp_path, examples, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    store.save(tmp_path, "c", IN_C, examples[".c"], {"branch": "b"})
    assert main(["pack", *words, "-o", "wheels"]) == 2
    assert re.search(message, capsys.readouterr().err) and not (tmp_path / "wheels").exists()
