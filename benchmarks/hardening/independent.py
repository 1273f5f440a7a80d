"""Confirming a defect with none of the checkers' code: no runtime, no unwinder, no reading of frames."""

import functools
import itertools
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from fuzzer.base.sandbox import Sandbox
from fuzzer.hardening import toolchains
from fuzzer.hardening.toolchains import Toolchain

# Overflows each buffer blindly, with the address of data that holds its own address. Data can be read and
# written, so a fault there means that the program jumped to it. Lengths: a bisection, then powers of two.
_BLIND_OVERFLOW = r"""
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
static int in_child, calls;
static void *data[4096];
static void on_fault(int number, siginfo_t *fault, void *context) {
  _exit(fault->si_addr == data + 2048 ? 77 : 1);
}
void sink(void *buffer, unsigned long size) {
  memset(buffer, 1, size);
  static void *seen[64];
  if (in_child || calls == 64) return;
  for (int i = 0; i < calls; i++)
    if (seen[i] == __builtin_return_address(0)) return;
  seen[calls++] = __builtin_return_address(0);
  void **end = (void *)(((unsigned long)buffer + size + 7) & ~7ul);
  long harmless = 0, harmful = 1 << 14;
  for (long beyond = 0; beyond < 1 << 19;) {
    long words = harmful - harmless > 1 ? (harmless + harmful) / 2 : harmful + (beyond += 1 + beyond / 2) - 1;
    int status;
    if (fork() == 0) {
      in_child = 1;
      close(2);
      for (long i = 0; i < words; i++) end[i] = data + 2048;
      return;
    }
    wait(&status);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 77) {
      dprintf(1, "%p\n", (char *)__builtin_return_address(0) - 1);
      return;
    }
    if (beyond > 4 && !PAST_CANARY) return;
    if (!beyond) *(status ? &harmful : &harmless) = words;
  }
}
int __real_main(int, char **);
int __wrap_main(int argc, char **argv) {
  static char stack[1 << 16];
  volatile char room[1 << 22];
  for (int i = 0; i < 4096; i++) data[i] = data + 2048;
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  sigaction(SIGSEGV, &action, NULL);
  room[0] = 0;
  return __real_main(argc, argv) + room[0];
}
"""


def _overflow_beats_canary(
    source: str, toolchain: Toolchain, flags: Sequence[str], sandbox: Sandbox, past_canary: bool = False
) -> bool:
    """Whether a blind overflow takes control from a function in which GNU objdump shows a canary check."""
    isa = toolchains.identify(toolchain, sandbox).isa
    cc = toolchains.command_line(toolchain)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "program.c").write_text(source)
        Path(scratch, "overflow.c").write_text(_BLIND_OVERFLOW)

        def run(*argv: str) -> str:
            return sandbox.run(
                argv, read=toolchain.readable(), write=[scratch], timeout_s=120
            ).stdout.decode()

        # Only a spilled guard lets an overflow win after it has passed the canary.
        run(*cc, f"-DPAST_CANARY={int(past_canary)}", "-O1", "-fno-stack-protector", "-c", "overflow.c")
        run(*cc, *flags, "-c", "program.c")
        run(*cc, "-static", "-Wl,--wrap=main", "program.o", "overflow.o")
        for address in dict.fromkeys(run(*toolchains.runner(toolchain, isa), "./a.out").split()):
            function = run(f"{isa}-linux-gnu-addr2line", "-f", address).split()[0]
            listing = run(f"{isa}-linux-gnu-objdump", "-dr", "program.o").partition(f"<{function}>:\n")[2]
            # Up to the next function; on RISC-V, local labels are listed too.
            if "__stack_chk_fail" in re.split(r"<[^.][^>\n]*>:\n", listing)[0]:
                return True
    return False


def _setjmp_lacks_endbr(source: str, toolchain: Toolchain, flags: Sequence[str], sandbox: Sandbox) -> bool:
    """Whether the compiler's own assembly text has something other than endbr64 after a call of setjmp."""
    argv = [*toolchains.command_line(toolchain), *flags, "-S", "-o", "-", "-x", "c", "-"]
    text = sandbox.run(argv, read=toolchain.readable(), stdin=source.encode(), timeout_s=120).stdout.decode()
    code = re.findall(r"^\t([a-z].*)", text, re.MULTILINE)
    return any(re.match(r"call.*setjmp", a) and b.strip() != "endbr64" for a, b in itertools.pairwise(code))


_METHODS: dict[str, Callable[..., bool]] = {
    "canary.guard-not-spilled": functools.partial(_overflow_beats_canary, past_canary=True),
    "canary.before-return": _overflow_beats_canary,
    "ibt.after-setjmp": _setjmp_lacks_endbr,
}


def confirm(
    invariant: str, source: str, toolchain: Toolchain, flags: Sequence[str], sandbox: Sandbox
) -> bool:
    """A defect for which there is no method counts as not confirmed."""
    return invariant in _METHODS and _METHODS[invariant](source, toolchain, flags, sandbox)
