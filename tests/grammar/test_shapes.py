"""Placeholders follow their distributions, as judged by SciPy, and wrong constraints are explained."""

import json
import re

import numpy as np
import pytest
from scipy import stats

from fuzzer.cli import main
from fuzzer.grammar import generate, shaped_values
from fuzzer.grammar.constraints import read_constraints
from tests.grammar.support import write


def values(folder, constraint, count=5000):
    grammar = write(folder, "g.py", '{"<start>": [">x<"]}')
    return generate(grammar, count, constraints=write(folder, "c.txt", constraint), seed=1)


@pytest.mark.parametrize(
    ("settings", "law"),
    [
        ("distribution=uniform min=-1.0 max=1.0", stats.uniform(-1, 2)),
        ("distribution=normal min=2000 max=8000", stats.truncnorm(-3, 3, 5000, 1000)),
        ("Distribution = Normal  mean=5 std=2  # no bounds\r\n", stats.norm(5, 2)),
        ("distribution=expon scale=10 max=20", stats.truncexpon(2, scale=10)),
        ("distribution=beta a=2 b=5", stats.beta(2, 5)),
    ],
)
def test_continuous(settings, law, tmp_path):
    sample = np.array(values(tmp_path, f">x< {settings}"), float)
    assert stats.kstest(sample, law.cdf).statistic < 0.005
    assert law.support()[0] <= sample.min() and sample.max() <= law.support()[1]


def test_whole_numbers(tmp_path):
    dice = np.bincount(
        [int(value) for value in values(tmp_path, ">x< distribution=uniform min=1 max=6", 6000)]
    )
    assert dice[0] == 0 and len(dice) == 7 and abs(dice[1:] - 1000).max() < 30
    counts = np.bincount([int(value) for value in values(tmp_path, ">x< distribution=poisson mu=3")])
    assert abs(counts[:8] / 5000 - stats.poisson(3).pmf(range(8))).max() < 0.005


PEOPLE = {"<start>": ["<name>,>age<,>budget<"], "<name>": ["Ada", ["<", b"Linus", ">"]]}
SHAPES = {
    ">age<": {"distribution": "uniform", "min": 0, "max": 100},
    ">budget<": {"distribution": "normal", "min": 2000.0, "max": np.float64(8000), "decimals": 2},
}


def test_dictionaries_give_what_their_files_do_and_can_be_plotted(tmp_path):
    text = (
        ">age< distribution=uniform min=0 max=100\n>budget< distribution=normal min=2000 max=8000 decimals=2"
    )
    grammar, constraints = write(tmp_path, "p.py", repr(PEOPLE)), write(tmp_path, "c.txt", text)
    inputs = generate(PEOPLE, 50, constraints=SHAPES, seed=1, plot=tmp_path / "fit.svg")
    assert all(re.fullmatch(rb"(Ada|<Linus>),\d{1,3},\d{4}\.\d\d", data) for data in inputs)
    assert inputs == generate(grammar, 50, constraints=SHAPES, seed=1)
    assert inputs == generate(PEOPLE, 50, constraints=constraints, seed=1)
    assert "age: uniform" in (tmp_path / "fit.svg").read_text()


def test_values_alone():
    found = shaped_values(SHAPES, 101, seed=1)
    assert sorted(found[">age<"]) == list(range(101)) != found[">age<"]
    assert {type(value) for value in found[">age<"]} == {int}
    assert found == shaped_values(SHAPES, 101, seed=1) != shaped_values(SHAPES, 101, seed=2)
    assert abs(stats.spearmanr(found[">age<"], found[">budget<"]).statistic) < 0.3
    assert shaped_values(SHAPES, 0) == {">age<": [], ">budget<": []}


@pytest.mark.parametrize("count", [7, 100, 301])
def test_a_batch_of_any_size_is_stratified_as_a_whole(count, tmp_path):
    shapes = {">x<": {"distribution": "normal", "mean": 0, "std": 1}}
    tokens = write(tmp_path, "g.g4", "grammar G; s : (ID '>x<')+ ; ID : [a-z]+ ; S : ' ' -> skip ;")
    samples = [shaped_values(shapes, count, seed=1)[">x<"]]
    # Each input holds another number of values.
    for grammar in ({"<start>": ["a", ">x< <start>"]}, tokens):
        text = b" ".join(generate(grammar, count, constraints=shapes, seed=1))
        samples.append([float(word) for word in text.split() if not word.isalpha()])
    for sample in samples:
        assert stats.kstest(sample, "norm").statistic <= 1 / len(sample) + 1e-6


@pytest.mark.parametrize(
    ("grammar", "constraints", "message"),
    [
        ({"start": ["a"]}, None, "grammar['start']: a key must be"),
        ({"<start>": "ab"}, None, "grammar['<start>']: must be a list of alternatives, not str"),
        ({"<start>": [1]}, None, "not int"),
        ({"<start>": ["<a>"]}, None, "grammar['<start>']: rule <a> is not defined"),
        ({}, None, "grammar: there is no start rule"),
        (PEOPLE, {">age<": SHAPES[">age<"]}, ">budget< has no constraint"),
        (PEOPLE, {"age": {}}, "constraints['age']: a key must be a placeholder"),
        (PEOPLE, {">age<": "uniform"}, "constraints['>age<']: must be a dictionary"),
        (PEOPLE, {">age<": {"distribution": "uniform", "min": None}}, "min=None is not a number"),
        ({"<start>": ["a"]}, SHAPES, "constraints['>age<']: the grammar has no placeholder"),
    ],
)
def test_wrong_dictionaries(grammar, constraints, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        generate(grammar, 1, constraints=constraints)


@pytest.mark.parametrize(("name", "cause"), [("fit.txt", "must end in .png"), ("fit.png", "nothing to plot")])
def test_a_plot_that_cannot_be_made(name, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        generate({"<start>": ["a"]}, 1, plot=tmp_path / name)


def test_the_distance_sees_a_wrong_sample(tmp_path):
    shape, _ = read_constraints(write(tmp_path, "c.txt", ">x< distribution=uniform min=0.0 max=1.0"))["x"]
    sample = np.round(np.random.default_rng(1).random(500) ** 2, 6)
    assert shape.distance(sample.tolist()) == pytest.approx(
        stats.kstest(sample, "uniform").statistic, abs=1e-4
    )
    assert shape.distance(sample.tolist()) > 0.2


def test_the_command_reports_the_fit_and_plots(tmp_path, capsys):
    grammar = write(
        tmp_path, "p.py", 'P = {"<start>": ["<name>,>age<,>budget<"], "<name>": ["Ada", "Linus"]}'
    )
    text = ">age< distribution=uniform min=0 max=100\n>budget< distribution=normal min=2000 max=8000\n"
    flags = ["--constraints", write(tmp_path, "c.txt", text), "--plot", tmp_path / "fit.svg", "--json"]
    assert (
        main(["grammar", "generate", *map(str, [grammar, "-n", 1000, "-o", tmp_path / "out", *flags])]) == 0
    )
    fits = json.loads(capsys.readouterr().out)["fit"]
    assert all(0 < fits[name]["ks_distance"] < 0.02 for name in ("age", "budget"))
    assert re.fullmatch(r"(Ada|Linus),\d{1,3},\d{4}", (tmp_path / "out" / "000001").read_text())
    assert "budget: normal" in (tmp_path / "fit.svg").read_text()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x distribution=uniform", "starts with its placeholder"),
        (">x< min=0 max=1", "no distribution"),
        (">x< distribution=unifrom min=0 max=1", "did you mean uniform"),
        (">x< distribution=uniform min=0", "both min and max"),
        (">x< distribution=uniform min=9 max=1", "min=9 is above max=1"),
        (">x< distribution=uniform min=0 max=1,000", "not a number"),
        (">x< distribution=uniform min=0 max=nan", "not a number"),
        (">x< distribution=uniform min=0 max=1 mean=3", "no setting mean"),
        (">x< distribution=uniform min=0 min=1", "twice"),
        (">x< distribution=uniform min=0.5 max=3 decimals=0", "more than 0 decimals"),
        (">x< distribution=normal mean=0 std=0", "std above 0"),
        (">x< distribution=normal mean=0 std=1 min=50 max=60", "no values between"),
        (">x< distribution=gamma", "needs a="),
        (">x< distribution=gamma a=-1", "outside what"),
        (">y< distribution=uniform min=0 max=1\n>x< distribution=expon", "no placeholder >y<"),
    ],
)
def test_wrong_constraints(line, cause, tmp_path):
    with pytest.raises(ValueError, match=f"c.txt:2: .*{re.escape(cause)}"):
        values(tmp_path, f"# a comment\n{line}")
