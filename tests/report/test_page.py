"""fuzzer report."""

import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from fuzzer.output.request_log import RequestLog
from fuzzer.report import charts

MARKUP = "<img src=x>"
HARNESS = """
#include <stdint.h>
#include <stdlib.h>
static volatile int sink;
int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  if (size > 9 && *data == '<') abort();
  sink = 1;
  if (sink == 12345)
    sink = 2; /* never </pre><img src=x> */
  return 0;
}
"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.text, self.marked = [], "", {}
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data
        if self.elements and (mark := self.elements[-1][1].get("class")):
            self.marked[mark] = self.marked.get(mark, "") + data


def test_the_page(cli, campaign, folder):
    source = folder("src") / f"{MARKUP}.c"
    source.write_text(HARNESS)
    compiler = Path(sys.executable).with_name("fuzzer-cc")
    subprocess.run([compiler, "-fsanitize=fuzzer", source, "-o", MARKUP], check=True)
    campaign("-E", "3000", "--", f"./{MARKUP}", seeds=(b"seed", MARKUP.encode()))
    with open("out/default/plot_data", "a") as plot:
        plot.write("9, 0, 0, 1, 0, 0, 1%, 0, 0, 0, 500.0, 9, 4\n")
    requests = RequestLog(Path("out/default"))
    requests.update("a", place="a.c:1", state="accepted", usd=0.25, tokens=1200, mutator="m.c", edges=4321)
    requests.update("b", place="a.c:2", state="failed", usd=None, reason=MARKUP + "\x1b\u202e")

    cli("report", "out", "-o", "page.html", "--quick")
    page = Page("page.html")
    tags = [tag for tag, _ in page.elements]
    assert "img" not in tags and "script" not in tags and tags.count("polyline") == 2
    assert "\x1b" not in page.text and "\u202e" not in page.text
    for words in ("abort in LLVMFuzzerTestOneInput", "0x3039", "at least $0.25", "4,321", f"'{MARKUP}'"):
        assert words in page.text
    assert "never </pre>" in page.marked["miss"] and "return 0" in page.marked["hit"]
    assert "12345" in page.marked["hit"] + page.marked.get("part", "")
    links = {attributes["href"] for _, attributes in page.elements if "href" in attributes}
    assert len(links) > 4 and links <= {f"#{attributes.get('id')}" for _, attributes in page.elements}

    shutil.move("src", "moved")
    cli("report", "out", "-o", "page.html", "--quick")
    assert "source not found" in Page("page.html").text
    cli("report", "out", "-o", "page.html", "--quick", "--source", "moved")
    assert "never </pre>" in Page("page.html").marked["miss"]

    Path(MARKUP).unlink()
    assert "does not exist" in cli("report", "out", "-o", "page.html").err
    assert "does not exist" in Page("page.html").text and "4,321" in Page("page.html").text


@pytest.mark.parametrize(("end_s", "last_tick"), [(1, "1 s"), (600, "10 min"), (864_000, "10 d")])
def test_curves_fit_their_box(tmp_path, end_s, last_tick):
    rows = [f"{end_s * step // 2000}, 0, 0, 0, 0, 0, 1%, 0, 0, 0, 1.0, 1, {step}" for step in range(2001)]
    (tmp_path / "plot_data").write_text("\n".join(["# head", "nan," * 13, "5, 0", *rows]))
    chart = charts.chart("edges", charts.read_series(tmp_path, "edges_found"))
    points = [tuple(map(float, pair)) for pair in re.findall(r"(\S+),(\S+)", chart.points)]
    assert (points[0], points[-1]) == ((0, charts.HEIGHT), (charts.WIDTH, 0)) and len(points) < 500
    assert (chart.x_ticks[-1][1], chart.y_ticks[-1][1]) == (last_tick, "2k")
