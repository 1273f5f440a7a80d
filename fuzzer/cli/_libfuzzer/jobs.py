"""-jobs: separate runs, some at a time, each with a log of its own."""

import os
import subprocess
import sys
from pathlib import Path

from fuzzer.cli._libfuzzer.invocation import Invocation
from fuzzer.cli._output import notify

SLOT_VARIABLE = "FUZZER_JOB_SLOT"  # no two jobs that run at once have the same


def run_jobs(call: Invocation) -> int:
    words = [word for word in call.words if not word.startswith(("-jobs=", "-workers="))]
    command = [sys.executable, *["-E"] * sys.flags.ignore_environment, "-P", "-m", __package__]
    workers = call.flags.workers if call.flags.workers > 0 else max(len(os.sched_getaffinity(0)) // 2, 1)
    waiting, failed = list(range(call.flags.jobs)), False
    running: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}  # by slot
    try:
        while waiting or running:
            for slot in [slot for slot in range(workers) if slot not in running][: len(waiting)]:
                name = f"fuzz-{(job := waiting.pop(0))}.log"
                notify(f"{' '.join((call.argv[0], *words))} >{name} 2>&1")
                with open(name, "wb") as log:
                    arguments, variables = [*command, *call.arguments(words)], {SLOT_VARIABLE: str(slot)}
                    process = subprocess.Popen(arguments, env=os.environ | variables, stdout=log, stderr=log)
                running[slot] = job, process
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
            for slot in [slot for slot, (_, process) in running.items() if process.poll() is not None]:
                job, process = running.pop(slot)
                failed |= bool(process.returncode)
                notify(
                    f"================== Job {job} exited with exit code {process.returncode} ============"
                )
                notify(Path(f"fuzz-{job}.log").read_text(errors="replace").rstrip(), keep="\n\t")
    finally:
        for _, process in running.values():
            process.terminate()
        for _, process in running.values():
            process.wait()
    return int(failed)
