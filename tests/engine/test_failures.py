"""Every way of failing is seen, and no shortcut for speed hides a bug or invents one."""

import signal
import struct
import time

import psutil
import pytest

from fuzzer.target.command import Target
from tests.engine.support import wait_for

CRC = """__attribute__((noinline)) static uint32_t crc(const uint8_t *d, size_t n) {
  uint32_t c = ~0u;
  while (n--) { c ^= *d++; for (int k = 0; k < 8; k++) c = c >> 1 ^ (0xEDB88320 & -(c & 1)); }
  return ~c;
}
"""
ARMED = """static int armed;
static void step(const uint8_t *d, size_t n) {
  if (armed && armed < 5000) armed++;
  if (n && *d == 'o' && !armed) armed = 1;
  if (n && *d == 's' && armed > LATER) abort();
}
"""


@pytest.mark.parametrize("later", [1, 700])
def test_a_crash_that_needs_earlier_inputs_fails_the_run_and_replays(workdir, later):
    target = workdir.compile(ARMED + "HARNESS { step(d, n); return 0; }", f"-DLATER={later}")
    summary = workdir.fuzzer(
        f"-i seeds -o out -V 30 --stop-on-crash --fail-on-finding --json -- {target}", code=1
    )
    [bug] = summary["bugs"]
    assert later <= bug["earlier_inputs"] <= 2 * later and not summary["crashes"]
    assert workdir.shell(bug["reproduce"]).returncode == 134
    assert workdir.fuzzer("triage out --fail-on-finding --json", code=1)["bugs"][0]["sequence"]
    workdir.fuzzer("status out --fail-on-finding", code=1)
    workdir.fuzzer(f"regress -i out -- {target}", code=1)


def test_so_does_one_in_an_afl_loop(workdir):
    loop = "int main(void) { uint8_t d[8]; while (__AFL_LOOP(1000)) step(d, read(0, d, 8)); }"
    target = workdir.compile(ARMED + loop, "-DLATER=1")
    [bug] = workdir.fuzzer(f"-i seeds -o out -V 30 --stop-on-crash --json -- {target}")["bugs"]
    done = workdir.shell(bug["reproduce"])
    assert done.returncode == 1 and "abort in step" in done.stdout


LEAKS = {
    "with no new edge": """HARNESS { if (n < 2) return 0;
      void *volatile slot[16] = {0};
      slot[d[0] & 15] = malloc(10);
      slot[(d[1] + 1) & 15] = malloc(20);
      for (int i = 0; i < 16; i++) free(slot[i]), slot[i] = 0;
      return 0; }""",
    "in a global": "void *volatile last; HARNESS { if (n && *d == 'L') last = malloc(9); return 0; }",
}


@pytest.mark.parametrize("how", LEAKS)
def test_a_leak_is_reported_and_fails_only_on_request(workdir, how):
    workdir.seed(hello=bytes(4))
    target = workdir.compile(LEAKS[how], "-fsanitize=address")
    summary = workdir.fuzzer(f"-i seeds -o out -s 1 -E 20000 --fail-on-finding --json -- {target}")
    [bug] = summary["bugs"]
    assert summary["checked"]["leaks"] and "LeakSanitizer" in workdir.shell(bug["reproduce"]).stderr
    workdir.fuzzer("triage out --fail-on-finding", code=1)
    assert len(workdir.fuzzer(f"-i - -o out -E 2000 --fail-on-leak --json -- {target}", code=1)["leaks"]) == 1
    workdir.environment["ASAN_OPTIONS"] = "detect_leaks=1"
    workdir.fuzzer(f"-i - -o out -E 0 --fail-on-finding -- {target}", code=1)


def test_a_cache_is_no_leak(workdir):
    source = "void *cache[256]; HARNESS { if (n && !cache[*d]) cache[*d] = malloc(8); return 0; }"
    target = workdir.compile(source, "-fsanitize=address")
    assert not workdir.fuzzer(f"-i seeds -o out -E 20000 --fail-on-leak --json -- {target}")["leaks"]


HANDLER = """static void stop(int number) { _exit(0); }
static void parse(int c) { signal(SIGSEGV, stop); if (c == 'X') *(volatile int *)8 = 1; }
"""
EXITS = {
    "exit": (
        "HARNESS { if (n && *d == 'X') exit(0); return 0; }",
        "",
        "harness-exit in LLVMFuzzerTestOneInput",
    ),
    "harness": (
        HANDLER + "HARNESS { parse(n ? *d : 0); return 0; }",
        "",
        "null-dereference (write) in parse",
    ),
    "snapshot": (HANDLER + "int main() { parse(getchar()); }", "", "null-dereference (write) in parse"),
    "fork": (
        HANDLER + "int main() { parse(getchar()); }",
        "--always-fork",
        "null-dereference (write) in parse",
    ),
}


@pytest.mark.parametrize("how", EXITS)
def test_an_exit_is_saved_and_named_and_fails_only_on_request(workdir, how):
    source, flag, title = EXITS[how]
    target = workdir.compile(source)
    summary = workdir.fuzzer(f"-i seeds -o out -s 1 -E 2000 {flag} --fail-on-finding --json -- {target}")
    [place] = summary["exit_places"]
    assert place["title"] == title and [data[:1] for data in workdir.saved("exits")] == [b"X"]
    assert "ERROR: frontier-fuzzer" in workdir.shell(place["reproduce"]).stderr
    assert workdir.fuzzer("triage out --fail-on-exit --json", code=1)["exits"][0]["title"] == title
    workdir.fuzzer(f"regress -i out -- {target}")


@pytest.mark.parametrize("sanitizer", ["address", "memory"])
def test_a_call_through_a_wild_pointer_is_a_crash_under_a_sanitizer(workdir, sanitizer):
    source = """HARNESS { void (*volatile call)(void) = (void (*)(void))0x4141414141;
      if (n && *d == 'X') call();
      return 0; }"""
    target = workdir.compile(source, f"-fsanitize={sanitizer}")
    summary = workdir.fuzzer(f"-i seeds -o out -s 1 -E 3000 --fail-on-finding --json -- {target}", code=1)
    [bug] = summary["bugs"]
    assert workdir.shell(bug["reproduce"]).returncode
    workdir.fuzzer(f"regress -i out -- {target}", code=1)


@pytest.mark.parametrize("flags", [(), ("-fsanitize=address",)])
def test_a_fault_in_a_child_that_the_target_ignores_is_saved(workdir, flags):
    source = """#include <sys/wait.h>
    int main(void) { int c = getchar();
      if (!fork()) { if (c == 'X') *(volatile int *)8 = 1; _exit(0); }
      wait(0); }"""
    summary = workdir.fuzzer(f"-i seeds -o out -s 1 -E 1000 --json -- {workdir.compile(source, *flags)}")
    [place] = summary["exit_places"]
    assert place["title"] == "null-dereference (write) in main"
    assert "SEGV" in workdir.shell(place["reproduce"]).stderr


@pytest.mark.parametrize("flags", [(), ("-fsanitize=address",)])
@pytest.mark.parametrize("start", ["HARNESS { int c = n ? *d : 0;", "int main(void) { int c = getchar();"])
def test_a_fault_after_an_impossible_allocation_is_a_crash(workdir, start, flags):
    source = """ volatile int size = c == 'X' || c == 'Y' || c == 'Z' ? -8 : 8;
      char *volatile block = malloc(size);
      if (c == 'X') *block = 1;
      if (c == 'Y' && !block) abort();
      free(block);
      return 0; }"""
    workdir.seed(fine=b"A", gives_up=b"Y", goes_on=b"Z")
    target = workdir.compile(start + source, *flags)
    summary = workdir.fuzzer(f"-i seeds -o out -s 1 -E 3000 --json -- {target}")
    [bug] = summary["bugs"]
    assert bug["title"].startswith("null-dereference (write)")
    assert {data[:1] for data in workdir.saved("crashes")} == {b"X"}
    assert {data[:1] for data in workdir.saved("ooms")} == {b"Y", b"Z"}
    replayed = workdir.shell(bug["reproduce"])
    assert replayed.returncode and "too-big" not in replayed.stderr


def test_a_handler_that_mends_its_fault_is_no_finding(workdir):
    source = """#include <sys/mman.h>
    static char *page;
    static void mend(int number) { mprotect(page, 4096, PROT_WRITE); }
    HARNESS { page = mmap(0, 4096, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      signal(SIGSEGV, mend);
      *(volatile char *)page = 1;
      return munmap(page, 4096); }"""
    target = workdir.compile(source)
    workdir.fuzzer(f"-i seeds -o out -E 500 --fail-on-finding --fail-on-exit -- {target}")
    workdir.fuzzer(f"regress -i seeds --fail-on-exit -- {target}")


@pytest.mark.parametrize("offset", ["1 << 20", "100 << 20", "-(1 << 20)"])
def test_snapshot_mode_faults_where_a_fresh_process_does(workdir, offset):
    source = f"int main() {{ volatile char *p = malloc(256); p[(getchar() & 1) * ({offset})] = 1; }}"
    summary = workdir.fuzzer(f"-i seeds -o out -s 1 -E 2000 --json -- {workdir.compile(source)}")
    assert summary["checked"]["mode"] == "snapshot" and len(summary["bugs"]) == 1


def test_the_working_limit_does_not_shut_out_slow_code(workdir):
    source = """HARNESS { if (n < 8 || *d != 'Z') return 0;
      usleep(50000);
      if (!memcmp(d + 1, "BUG!", 4)) abort();
      return 0; }"""
    workdir.seed(hello=b"hello world")
    assert workdir.fuzzer(f"-i seeds -o out -V 60 --stop-on-crash --json -- {workdir.compile(source)}")[
        "bugs"
    ]
    workdir.fuzzer("-i - -o out -E 0 -- ./target")
    assert workdir.stats()["exec_timeout"] == "20"


def test_a_slow_input_does_not_hide_a_hang_on_its_path(workdir):
    source = "HARNESS { if (n > 1 && *d == 'Z') usleep(40000 + (d[1] >> 7) * 9000000); return 0; }"
    with workdir.campaign("-t", "300+", program=workdir.compile(source)):
        assert wait_for(lambda: workdir.saved("hangs"), "the hang")[0][1] >= 128


def test_time_spent_stopped_is_no_hang(workdir):
    target = workdir.compile("HARNESS { for (int i = 0; i < 10; i++) usleep(2000); return 0; }")
    with workdir.campaign("-t", 400, program=target) as campaign:
        family = [psutil.Process(campaign.pid), *psutil.Process(campaign.pid).children(recursive=True)]
        for stopped in (family, [one for one in family if one.name() == "target"]) * 2:
            for number, pause_s in ((signal.SIGSTOP, 0.6), (signal.SIGCONT, 0.01)):
                for process in filter(psutil.Process.is_running, stopped):
                    process.send_signal(number)
                time.sleep(pause_s)
        campaign.send_signal(signal.SIGINT)
        assert campaign.wait() == 0 and not workdir.saved("hangs")


def test_a_bypassed_checksum_makes_no_false_crash_and_hides_no_true_one(workdir):
    source = """HARNESS { if (n < 16) return 0;
      uint32_t stored; memcpy(&stored, d + n - 4, 4);
      if (crc(d, n - 4) != stored) { if (d[0] == 'W' && d[1] == 'R') *(volatile int *)16 = 1; return 0; }
      if (d[0] == 'B' && d[1] == 'U' && d[2] == 'G') abort();
      sink++;
      if (crc(d, n - 4) != stored) __builtin_trap();
      return 0; }"""
    workdir.seed(hello=b"0123456789abcdef\x33\xf0\xc4\x68")
    summary = workdir.fuzzer(f"-i seeds -o out -s 1 -E 400000 --json -- {workdir.compile(CRC + source)}")
    assert sorted(bug["title"].split()[0] for bug in summary["bugs"]) == ["abort", "null-dereference"]
    assert not summary["unconfirmed"]


def test_a_size_test_is_not_taken_for_a_checksum(workdir):
    """Bypassing it would let a wrong size through, and each such run would crash."""
    source = """HARNESS { if (n < 12) return 0;
      uint16_t width, height; uint32_t area;
      memcpy(&width, d, 2), memcpy(&height, d + 2, 2), memcpy(&area, d + 4, 4);
      if ((uint32_t)width * height != area) return 0;
      if (area / (width | !width) != height && width) { fclose(fopen("bypassed", "w")); abort(); }
      return 0; }"""
    workdir.seed(hello=struct.pack("<HHI", 700, 900, 630_000) + b"rest")
    summary = workdir.fuzzer(f"-i seeds -o out -s 1 -E 200000 --json -- {workdir.compile(source, '-O0')}")
    assert not summary["bugs"] and not (workdir.folder / "bypassed").exists()


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_only_the_programs_own_suppressions_turn_the_slow_symbolizer_on(workdir, sanitizer):
    own = 'const char *__lsan_default_suppressions(void) { return "leak:cache"; }'
    for extra, wanted in (("", "symbolize=0"), (own, "symbolize=1")):
        program = workdir.compile(extra + "int main(void) { return 0; }", f"-fsanitize={sanitizer}")
        assert Target((program,), cwd=str(workdir.folder)).environment()["ASAN_OPTIONS"].endswith(wanted)
