"""Distinct bugs stay distinct, one mistake stays one bug, and every view gives the same count."""

import pytest

TWO_OVERFLOWS = """HARNESS {
  if (n < 2) return 0;
  static char source[256];
  char *volatile name = malloc(64), *volatile value = malloc(250);
  memcpy(name, source, d[0]);
  memcpy(value, source, d[1]);
  free(name), free(value);
  return 0;
}"""


def counts(workdir, summary):
    return (
        len(summary["bugs"]),
        int(workdir.stats()["bugs"]),
        len(workdir.fuzzer("triage out --quick --json")["bugs"]),
    )


@pytest.mark.parametrize("as_seeds", [True, False])
def test_two_overflows_on_one_path(workdir, as_seeds):
    target = workdir.compile(TWO_OVERFLOWS, "-fsanitize=address")
    workdir.seed(hello=b"\1\1", **({"first": b"\xff\1", "second": b"\1\xff"} if as_seeds else {}))
    summary = workdir.fuzzer(f"-i seeds -o out -s 1 -E {0 if as_seeds else 1000} --json -- {target}")
    assert counts(workdir, summary) == (2, 2, 2)


def test_checks_that_end_in_one_logger(workdir):
    source = """struct Sink { const char *text;
      __attribute__((noinline)) static void Stop() { abort(); }
      __attribute__((noinline)) void Send() { fputs(text, stderr); Stop(); sink++; }
      __attribute__((noinline)) ~Sink() { Send(); sink++; } };
    __attribute__((noinline)) void parse(const uint8_t *d) {
      if (d[0] == 'H') Sink{"header"};
      if (d[1] == 'B') Sink{"body"};
    }
    HARNESS { if (n > 1) parse(d); return 0; }"""
    summary = workdir.fuzzer(
        f"-i seeds -o out -s 1 -E 20000 --json -- {workdir.compile(source, suffix='cc')}"
    )
    assert counts(workdir, summary) == (2, 2, 2)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_checks_that_share_a_function_with_no_telling_name(workdir, level):
    source = """__attribute__((noinline)) void need(int ok) { if (!ok) abort(); }
    HARNESS { if (n < 2) return 0;
      need(d[0] != 'H');
      need(d[1] != 'B');
      return 0; }"""
    workdir.seed(first=b"H.", second=b".B")
    summary = workdir.fuzzer(f"-i seeds -o out -E 0 --json -- {workdir.compile(source, level)}")
    assert counts(workdir, summary) == (2, 2, 2)


def test_a_helper_is_known_by_its_name_in_another_compilers_build(workdir):
    source = """__attribute__((noinline)) void log_message(int level) { if (level > 2) abort(); }
    int main(void) { int c = getchar();
      log_message(c == 'a' ? 3 : 0);
      log_message(c == 'b' ? 3 : 0);
      return 0; }"""
    workdir.seed(a=b"a", b=b"b")
    target = workdir.compile(source, "-g", compiler="gcc")
    bugs = workdir.fuzzer(f"regress -i seeds --json -- {target}", code=1)["bugs"]
    assert sorted((bug["title"], bug["location"]["line"]) for bug in bugs) == [
        ("abort in main", 11),
        ("abort in main", 12),
    ]


@pytest.mark.parametrize("flags", [(), ("-fsanitize=address",)])
def test_one_wild_index_is_one_bug_wherever_it_lands(workdir, flags):
    source = """HARNESS { if (n < 1) return 0;
      char *volatile block = malloc(8);
      char *places[] = {block, 0, (char *)0x10000, (char *)0xdeadbeefdeadbeef, block + 8};
      *(volatile char *)places[d[0] % 5] = 1;
      free(block); return 0; }"""
    workdir.seed(hello=b"\0", **{f"wild{n}": bytes([n]) for n in range(1, 5)})
    summary = workdir.fuzzer(f"-i seeds -o out -E 0 --json -- {workdir.compile(source, *flags)}")
    assert counts(workdir, summary) == (1, 1, 1) and len(summary["crashes"]) >= 3


def test_finds_of_a_sanitizer_build_are_deduplicated_and_outlive_the_flag(workdir):
    source = """HARNESS { char *volatile block = malloc(8);
      for (size_t at = 1; at < n && at < 9; at++)
        if (d[at] == 'a' + at) sink += at; else if (d[at] > 200) sink--;
      if (n && d[0] != 'h') sink = block[8];
      free(block); return 0; }"""
    plain, asan = workdir.compile(source), workdir.compile(source, "-fsanitize=address", name="asan")
    summary = workdir.fuzzer(f"-i seeds -o out -s 1 -E 3000 -w {asan} --json -- {plain}")
    assert summary["corpus"] >= 4 and len(summary["crashes"]) == 1
    assert summary["checked"]["sanitizers_on_finds"] == ["AddressSanitizer"]
    assert len(workdir.fuzzer(f"-i - -o out -E 0 -w {asan} --json -- {plain}")["crashes"]) == 1
    summary = workdir.fuzzer(f"-i - -o out -E 0 --json -- {plain}")
    assert counts(workdir, summary) == (1, 1, 1) and summary["bugs"][0]["reproduce"].startswith(asan)


def test_a_crash_that_needs_an_earlier_input_does_not_mute_one_that_needs_none(workdir):
    source = """static int stale;
    HARNESS { if (n < 4) return 0;
      int divisor = (d[0] / 8 - 6) * (stale - 0x41);
      stale = d[2] & 0x41;
      sink = 1000 / divisor;
      return 0; }"""
    workdir.seed(hello=b"\1" * 8)
    workdir.fuzzer(f"-i seeds -o out -s 1 -E 10000 -- {workdir.compile(source)}")
    assert workdir.saved("unconfirmed")
    assert [data[0] // 8 for data in workdir.saved("crashes")] == [6]
