"""A plain program's main runs again in one process, and no input sees what an earlier one did."""

import os

import pytest

from tests.quality.support import build, campaign, write_seed

PROGRAM = """
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
static int runs, ended;
static char large[8 << 20];
static void at_end(void) { if (ended++) abort(); }
static void handler(int number) {}
static void *in_thread(void *unused) { return unused; }
int main(int argc, char **argv) {
  if (errno) abort();
  FILE *log = fopen("pids", "a");
  fprintf(log, "%d\\n", getpid());
  fclose(log);
  BODY
  FILE *input = fopen(argv[argc - 1], "rb");
  if (fgetc(input) == 'x') _exit(3);
  if (fgetc(input) == 'y') exit(4);
  return 0;
}
"""
RESTORED = """
  if (runs++ || large[5 << 20]++) abort();
  if (getopt(argc, argv, "q") != 'q') abort();
  if (getenv("LEFT_BEHIND") || setenv("LEFT_BEHIND", "1", 1)) abort();
  if (signal(SIGUSR2, handler) != SIG_DFL) abort();
  sigset_t all, old;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &old);
  if (sigismember(&old, SIGUSR2)) abort();
  if (open("/dev/null", O_RDONLY) != 3) abort();
  if (strcmp(setlocale(LC_ALL, NULL), "C") || !setlocale(LC_ALL, "C.UTF-8")) abort();
  static char *volatile leak;
  memset(leak = malloc(1 << 18), 1, 1 << 18);
  memset(mmap(0, 1 << 16, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 1 << 16);
  if (fputs("text", stdout) < 0 || fclose(stdout)) abort();
  atexit(at_end);
"""
SETTINGS = """
  if (alarm(100) || umask(0123) == 0123) abort();
  if (access("seeds", F_OK) || chdir("seeds")) abort();
  struct rlimit limit;
  getrlimit(RLIMIT_MSGQUEUE, &limit);
  if (limit.rlim_cur == 777) abort();
  limit.rlim_cur = 777;
  setrlimit(RLIMIT_MSGQUEUE, &limit);
  if (write(1, "", 0) || dup2(open("/dev/null", O_RDONLY), 1) != 1) abort();
"""


def run(folder, body, *flags, build_flags=("-O1",)):
    build(folder, PROGRAM.replace("BODY", body), flags=build_flags)
    summary = campaign(folder, "-s", 1, "-E", 1500, "-m", 100, *flags, command=("./target", "-q", "@@"))
    assert not (summary["crashes"] or summary["unconfirmed"] or summary["hangs"] or summary["ooms"])
    pids = (folder / "pids").read_text().split()
    return summary, len(set(pids)) / len(pids)


@pytest.mark.parametrize("body", [RESTORED, SETTINGS], ids=["memory", "settings"])
@pytest.mark.parametrize("sanitizers", ["", "address", "undefined", "address,undefined"])
def test_all_that_a_run_changes_is_restored(tmp_path, body, sanitizers):
    flags = ("-O1", f"-fsanitize={sanitizers}") if sanitizers else ("-O1",)
    summary, processes_a_run = run(tmp_path, body, "-m", 1000, build_flags=flags)
    assert "forking" not in summary["stderr"]
    assert processes_a_run < 0.1
    assert summary["stability"] == 1
    assert len(summary["checked"]["sanitizers"]) == len(sanitizers.replace(",", " ").split())


def test_a_flag_forces_forking(tmp_path):
    assert run(tmp_path, "", "--always-fork")[1] > 0.9


@pytest.mark.parametrize(
    ("body", "flags", "reason"),
    [
        (
            "pthread_t t; pthread_create(&t, 0, in_thread, 0); pthread_join(t, 0);",
            (),
            "forking for each input",
        ),
        ("if (!fork()) _exit(0); wait(0);", (), "starts a thread or process"),
        ("timer_t timer; timer_create(CLOCK_MONOTONIC, 0, &timer);", (), "sets a timer"),
        ("", ("-fsanitize=memory",), "only ASan and UBSan"),
    ],
)
def test_what_cannot_be_undone_means_forking(tmp_path, body, flags, reason):
    summary, processes_a_run = run(tmp_path, body, build_flags=("-O1", *flags))
    assert reason in summary["stderr"]
    assert processes_a_run > 0.9


def test_a_difference_from_forked_runs_means_forking(tmp_path):
    # Close-on-exec is kept by the kernel for each process, and nothing puts it back.
    summary, _ = run(tmp_path, 'if (fcntl(2, F_GETFD)) puts("again"); fcntl(2, F_SETFD, FD_CLOEXEC);')
    assert "took another path" in summary["stderr"]


def test_a_seed_that_crashes_only_in_snapshot_mode_means_forking(tmp_path):
    # The runtime keeps a copy of the standard input there.
    build(tmp_path, PROGRAM.replace("BODY", "if (fcntl(1000, F_GETFD) >= 0) abort();"), flags=["-O1"])
    summary = campaign(tmp_path, "-s", 1, "-E", 500, command=("./target", "@@"))
    assert "took another path" in summary["stderr"]
    assert (summary["checked"]["mode"], summary["bugs"]) == ("fork", [])


def test_a_seed_that_overflows_the_stack_does_not_mean_forking(tmp_path):
    source = """static int descend(int more) {
      volatile char frame[900] = {1}; return more ? descend(more) + *frame : 0; }
    int main(void) { return descend(getchar() == 'X'); }"""
    build(tmp_path, source, flags=["-O0", "-fsanitize=address"])
    write_seed(tmp_path, b"X")
    (tmp_path / "seeds/seed").rename(tmp_path / "seeds/deep")
    summary = campaign(tmp_path, "-s", 1, "-E", 300)
    assert (summary["checked"]["mode"], len(summary["bugs"])) == ("snapshot", 1)


def test_the_input_file_in_memory_is_removed(tmp_path):
    run(tmp_path, 'FILE *note = fopen("path", "w"); fputs(argv[2], note); fclose(note);')
    assert not os.path.exists(os.path.dirname((tmp_path / "path").read_text()))
