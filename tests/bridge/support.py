"""A task and a judge that the bridge's tests share."""

import time

from fuzzer.bridge.session import Bridge
from fuzzer.bridge.task import Task, Verdict

GOOD = {"mutator.c": b"int good;\n"}
BAD = {"mutator.c": b"int bad;\n"}


def task(**changes):
    values = {"kind": "mutator", "key": "k1", "title": "a title", "prompt": "Write the mutator."}
    return Task(**values | {"answers": ("mutator.c", "mutator.rs")} | changes)


def judge(candidate):
    return (
        Verdict(True, "took the branch") if candidate == GOOD else Verdict(False, "left operand was 0x1234")
    )


def learner(text):
    """A model that is wrong until it has been shown the evidence."""
    return GOOD if "left operand was 0x1234" in text else BAD


def solve(settings, tmp_path, **changes):
    with Bridge(settings, tmp_path / "out") as bridge:
        return bridge.solve(task(**changes), judge)


def until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def everything_under(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
