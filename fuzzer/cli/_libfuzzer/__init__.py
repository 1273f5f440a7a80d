"""`fuzzer-engine`: what a harness becomes when it is given libFuzzer's flags.

instrumentation/runtime/as_libfuzzer.c starts it. The harness's own process is gone by then, so the exit code
and the lines that are printed here are those that libFuzzer's users and tools see.
"""

import os
import signal
import sys

from fuzzer.base.errors import RunError
from fuzzer.base.interpreter import tune_interpreter
from fuzzer.base.process import end_with_parent
from fuzzer.cli._libfuzzer.flags import HELP
from fuzzer.cli._libfuzzer.invocation import Interrupted, Invocation
from fuzzer.cli._libfuzzer.jobs import SLOT_VARIABLE, run_jobs
from fuzzer.cli._output import notify, notify_lines


def _interrupt(number: int, _: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait
    raise Interrupted(is_graceful=number in (signal.SIGUSR1, signal.SIGUSR2))


def _run(call: Invocation) -> int:
    """Each job's module is imported only for that job, since most are slow to import."""
    flags = call.flags
    if flags.help:
        notify_lines(HELP)
        return 0
    for note in flags.notes:
        notify(note)
    call.check_paths()
    if flags.jobs > 0:
        return run_jobs(call)
    if flags.minimize_crash or flags.cleanse_crash:
        from fuzzer.cli._libfuzzer.minimize import cleanse, minimize

        return minimize(call) if flags.minimize_crash else cleanse(call)
    if flags.merges:
        from fuzzer.cli._libfuzzer.merge import merge

        return merge(call)
    from fuzzer.cli._libfuzzer.fuzz import fuzz

    return fuzz(call)


def main() -> int:
    tune_interpreter()
    try:
        call = Invocation.parse(sys.argv[1:])
        hang_up = () if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else (signal.SIGHUP,)  # nohup
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, *hang_up):
            signal.signal(number, _interrupt)
        if SLOT_VARIABLE in os.environ:
            end_with_parent(signal.SIGTERM)
        return _run(call)
    except Interrupted as interruption:
        notify(f"=={os.getpid()}== libFuzzer: run interrupted; exiting")
        return interruption.exit_code
    except RunError as error:
        notify_lines(f"ERROR: {error}")
    except OSError as error:
        notify(f"ERROR: {error.filename}: {error.strerror}" if error.filename else f"ERROR: {error}")
    return 1
