"""A run that cannot find anything says so, and our own code raises no alarm."""

import os
import signal

import pytest

from tests.engine.support import assert_refused

KETTLE = 'HARNESS { if (n >= 6 && !memcmp(d, "kettle", 6)) FAIL; return 0; }'
BLIND = {
    "same path": (
        'int main(int argc, char **argv) { return argc < 2 ? 1 : !fopen(argv[1], "r"); }',
        "add @@",
    ),
    "ended in an exit": ("HARNESS { exit(0); }", "not tested"),
    "starts another program": ('int main() { execl("/bin/cat", "cat", (char *)0); }', "no coverage"),
    "been accepted": ("HARNESS { return -1; }", "return -1"),
}


@pytest.mark.parametrize("sign", BLIND)
def test_a_blind_run_warns_at_once_and_in_the_summary(workdir, sign):
    source, advice = BLIND[sign]
    done = workdir.fuzzer(f"-i seeds -o out -V 2.5 -- {workdir.compile(source)}")
    assert sign in done.stderr and sign in done.stdout and advice in done.stdout
    assert "No crashes or hangs." not in done.stdout


def test_a_sound_run_says_what_it_checked(workdir):
    target = workdir.compile(KETTLE.replace("FAIL", "sink += n"), "-fsanitize=address,undefined")
    said = workdir.fuzzer(f"-i seeds -o out -s 1 -E 5000 -- {target}").stdout
    assert "harness mode with AddressSanitizer, UndefinedBehaviorSanitizer; leaks checked." in said
    assert "No crashes or hangs." in said and "Warning" not in said


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_in_any_encoding_and_one_that_matches_nothing(workdir, encoding):
    workdir.environment["FUZZER_ALLOWLIST"] = str(names := workdir.folder / "list")
    names.write_text("src:target.c\r\n", encoding)
    assert workdir.fuzzer(f"-i seeds -o out -E 0 --json -- {workdir.compile(KETTLE, '-DFAIL=abort()')}")[
        "edges"
    ]
    names.write_text("src:other.c\r\n", encoding)
    done = workdir.fuzzer(f"-i seeds -o none -E 0 -- {workdir.compile(KETTLE, '-DFAIL=abort()')}", code=2)
    assert_refused(done, "no instrumented code", "FUZZER_ALLOWLIST")


def test_a_server_is_told_to_get_a_harness(workdir):
    source = """#include <netinet/in.h>
    int main() { int s = socket(AF_INET, SOCK_STREAM, 0);
      bind(s, (void *)&(struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}}, 16);
      listen(s, 1);
      return accept(s, 0, 0); }"""
    done = workdir.fuzzer(f"-i seeds -o out -t 100 -- {workdir.compile(source)}", code=2)
    assert_refused(done, "waits for a client on port")
    assert "raise -t" not in done.stderr


def test_a_binary_that_is_replaced_in_mid_run(workdir):
    target, other = (workdir.compile(KETTLE, f"-DFAIL=sink={n}", name=f"build{n}") for n in (1, 2))
    with workdir.campaign(program=target) as campaign:
        os.replace(workdir.folder / other, workdir.folder / target)
        assert any("was replaced" in line for line in campaign.stderr)
        campaign.send_signal(signal.SIGINT)
        assert "was replaced" in campaign.communicate()[0]


def test_start_up_has_one_limit_and_is_not_charged_to_an_input(workdir):
    slow = "int LLVMFuzzerInitialize(int *argc, char ***argv) { return usleep(2600000); }\n"
    target = workdir.compile(slow + KETTLE, "-DFAIL=sink++")
    for command in ("-i seeds -o out", "regress -i seeds", "showmap -i seeds"):
        assert_refused(
            workdir.fuzzer(f"{command} --start-timeout 300 -- {target}", code=2), "--start-timeout"
        )
    workdir.fuzzer(f"regress -i seeds -t 100 -- {target}")
    assert workdir.fuzzer(f"-i seeds -o out -V 1 --json -- {target}")["executions"] > 1


def test_the_driver_is_silent_under_memory_sanitizer(workdir):
    target = workdir.compile(
        KETTLE, "-fsanitize=memory", '-DFAIL={ volatile int *p = malloc(8); if (p[1]) puts(""); }'
    )
    workdir.seed(other=b"other")
    for arguments in ("seeds/hello", "seeds", "< seeds/hello", "-replay=seeds"):
        assert workdir.shell(f"{target} {arguments}").returncode == 0
    [bug] = workdir.fuzzer(f"-i seeds -o out -V 30 --stop-on-crash --json -- {target}")["bugs"]
    assert "in LLVMFuzzerTestOneInput" in workdir.shell(bug["reproduce"]).stderr


@pytest.mark.parametrize("sanitizer", [(), ("-fsanitize=address",)])
def test_a_target_that_makes_malloc_fail(workdir, sanitizer):
    wrapper = "void *__wrap_malloc(size_t size) { return NULL; }\n"
    target = workdir.compile(wrapper + KETTLE, "-DFAIL=sink++", "-Wl,--wrap=malloc", *sanitizer)
    workdir.fuzzer(f"-i seeds -o out -E 1000 --fail-on-finding -- {target}")
    assert workdir.shell(f"{target} seeds").returncode == 0


@pytest.mark.parametrize("marker", ["", "-ignore_remaining_args=1"])
def test_a_harness_with_arguments_of_its_own(workdir, marker):
    start = """int strict;
    int LLVMFuzzerInitialize(int *c, char ***v) { strict = !strcmp((*v)[*c - 1], "strict"); return 0; }
    """
    target = workdir.compile(start + KETTLE, "-DFAIL=assert(!strict)")
    [bug] = workdir.fuzzer(
        f"-i seeds -o out -V 30 --stop-on-crash --json -- {target} {marker} --mode strict"
    )["bugs"]
    assert workdir.shell(bug["reproduce"]).returncode == 134
    workdir.fuzzer(f"regress -i out -- {target} {marker} --mode strict", code=1)


def test_options_that_the_target_compiles_in_hold(workdir):
    options = """const char *__asan_default_options() {
      return "allocator_may_return_null=0:max_allocation_size_mb=40"; }
    """
    target = workdir.compile(
        options + KETTLE, "-fsanitize=address", "-DFAIL={ void *volatile p = malloc(64 << 20); free(p); }"
    )
    workdir.seed(large=b"kettle")
    assert workdir.fuzzer(f"-i seeds -o out -E 0 --fail-on-finding --json -- {target}", code=1)["ooms"]


@pytest.mark.parametrize(
    ("flags", "variable"),
    [
        (("-fsanitize=undefined", "-DFAIL=sink = 1 << (n + 30)"), ""),
        (
            (
                "-fsanitize=address",
                "-DFAIL={ char *volatile p = memset(malloc(2), 97, 2); sink = strchr(p, 97) == p; free(p); }",
            ),
            "strict_string_checks=1",
        ),
    ],
)
def test_a_printed_command_needs_nothing_from_the_environment(workdir, flags, variable):
    workdir.seed(bad=b"kettle")
    workdir.environment["ASAN_OPTIONS"] = variable
    [bug] = workdir.fuzzer(f"-i seeds -o out -E 0 --json -- {workdir.compile(KETTLE, *flags)}")["bugs"]
    del workdir.environment["ASAN_OPTIONS"]
    [triaged] = workdir.fuzzer("triage out --quick --json")["bugs"]
    assert workdir.shell(bug["reproduce"]).returncode != 0 != workdir.shell(triaged["reproduce"]).returncode
