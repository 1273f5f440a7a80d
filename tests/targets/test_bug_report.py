"""The bug benchmark's arithmetic: which failures are one bug, and the verdict."""

import math

from benchmarks.bug_report import Result, Sighting, markdown, times_by_bug


def trial(fuzzer, **seconds):
    bugs = [Sighting("bad-access", [function], "", at) for function, at in seconds.items()]
    return Result("program", fuzzer, 60, 6000, bugs)


def test_recursions_that_share_a_function_are_one_bug():
    cycles = (["list", "value"], ["map", "pair"], ["pair", "value"], ["other"])
    results = [
        Result("program", "ours", 60, 1, [Sighting("stack-overflow", cycle, "", at)])
        for at, cycle in enumerate(cycles)
    ]
    assert times_by_bug(results) == {
        "stack-overflow in list": [0, 1, 2, math.inf],
        "stack-overflow in other": [math.inf] * 3 + [3],
    }


def test_the_verdict_compares_with_the_best_peer_and_names_what_was_missed():
    ours = [trial("ours", a=1, b=5), trial("ours", a=2, b=5, c=9), trial("ours", a=3)]
    aflpp = [trial("aflpp", a=8, d=1), trial("aflpp", a=8, d=1), trial("aflpp", e=1)]
    text = markdown([*ours, *aflpp, *[trial("libfuzzer", a=1)] * 3])
    assert "| program | ours | 2.0 (1-3) | 3 | 100 |" in text
    assert "Bugs: 2.0, against 1.7" in text
    assert "most trials: program: bad-access in d.\n" in text
    assert text.endswith("1 bugs that both found in most trials, ours / best peer: 0.25.")
