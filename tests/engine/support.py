"""Building behaviours.c in each style, and running campaigns on it as a user would."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.kills import survivors
from fuzzer.output.afl_stats import read_stats
from fuzzer.output.layout import saved_inputs

HERE = Path(__file__).parent
FUZZER_CC = Path(sys.executable).with_name("fuzzer-cc")
FUZZER = (sys.executable, "-m", "fuzzer")

_BUILDS = {
    "harness": ("-DHARNESS", "-fsanitize=fuzzer"),
    "asan": ("-DHARNESS", "-fsanitize=address,fuzzer"),
    "buffer": ("-DBUFFER",),
    "loop": ("-DLOOP",),
    "plain": (),
}
# Each way to deliver an input: the build, our flags, and the target's arguments.
STYLES = {
    "harness": ("harness", (), ()),
    "asan": ("asan", (), ()),
    "buffer": ("buffer", (), ()),
    "loop-stdin": ("loop", (), ()),
    "loop-file": ("loop", (), ("@@",)),
    "file": ("plain", (), ("--in=@@",)),
    "forked": ("plain", ("--always-fork",), ("@@",)),
    "stdin": ("plain", (), ()),
    "fixed": ("plain", ("-f", "fixed.bin"), ("fixed.bin",)),
    "extension": ("plain", ("-e", "png"), ("@@",)),
}
KINDS = ("harness", "buffer", "file")


class Builds:
    def __init__(self, folder):
        self.folder = folder

    def make(self, name, *arguments, compiler=FUZZER_CC):
        path = self.folder / name
        if not path.exists():
            subprocess.run([compiler, *arguments, "-O1", "-o", path], check=True)
        return str(path)

    def behaviours(self, build):
        return self.make(build, HERE / "behaviours.c", "-pthread", *_BUILDS[build])

    def steps(self, variant=None):
        compiler = ("env", f"FUZZER_INST_MODE={variant}", FUZZER_CC) if variant else (FUZZER_CC,)
        return self.make(
            f"steps-{variant}", *compiler[1:], HERE / "steps.c", "-fsanitize=fuzzer", compiler=compiler[0]
        )

    def libfuzzer(self):
        flags = ("-g", "-DHARNESS", "-fsanitize=address,fuzzer")
        return self.make("libfuzzer", HERE / "behaviours.c", *flags, compiler="clang-19")

    def afl(self):
        return self.make("afl", HERE / "steps.c", "-fsanitize=fuzzer", compiler="afl-clang-fast")


def wait_for(condition, what, limit_s=60):
    deadline = time.monotonic() + limit_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


class Workdir:
    """A working folder with seeds/ in it. Campaigns write to out/."""

    def __init__(self, folder, builds):
        self.folder, self.builds = folder, builds
        self.seeds, self.instance = folder / "seeds", folder / "out/default"
        self.seeds.mkdir()
        (folder / "tmp").mkdir()
        self.seed(hello=b"hello")
        self.environment = {**os.environ, "WORKDIR": str(folder), "TMPDIR": str(folder / "tmp")}

    def seed(self, **inputs):
        for name, data in inputs.items():
            (self.seeds / name).write_bytes(data)

    def compile(self, source, *flags, name="target", suffix="c", compiler=FUZZER_CC):
        """Builds `source`, after the usual headers. HARNESS stands for a harness's first line."""
        headers = ("assert", "signal", "stdint", "stdio", "stdlib", "string", "unistd")
        entry = 'extern "C" ' * (suffix != "c") + "int LLVMFuzzerTestOneInput(const uint8_t *d, size_t n)"
        text = "".join(f"#include <{header}.h>\n" for header in headers) + "static volatile int sink;\n"
        (self.folder / f"{name}.{suffix}").write_text(text + source.replace("HARNESS", entry))
        driver = ("--driver-mode=g++",) * (suffix != "c" and not str(compiler).endswith("++"))
        kind = ("-fsanitize=fuzzer",) * ("HARNESS" in source)
        done = self.call([compiler, *driver, "-O1", "-w", *kind, *flags, f"{name}.{suffix}", "-o", name])
        assert done.returncode == 0, done.stderr
        return f"./{name}"

    def fuzzer(self, words, code=0):
        """Any command of ours, as typed. With --json, what it printed."""
        done = self.call([*FUZZER, *shlex.split(words)])
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout) if "--json" in words else done

    def shell(self, command):
        """A command that we printed, run as a user would."""
        return self.call(["sh", "-c", f'PATH="{FUZZER_CC.parent}:$PATH"; {command}'])

    def command(self, *flags, style="harness", inputs="seeds", program=None):
        build, more, arguments = STYLES[style]
        target = (program or self.builds.behaviours(build), *arguments)
        return [*FUZZER, "-i", inputs, "-o", "out", *map(str, flags), *more, "--", *target]

    def behaviours(self, behaviours, **variables):
        self.environment |= {"BEHAVIOURS": behaviours, **variables}

    def call(self, command, **options):
        return subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            **options,
        )

    def run(self, *flags, **choices):
        return self.call(self.command(*flags, **choices))

    def fuzz(self, *flags, **choices):
        """The closing summary, with what went to standard error under `said`."""
        done = self.run("--json", *flags, **choices)
        assert done.returncode == 0, done.stderr
        return {**json.loads(done.stdout), "said": done.stderr}

    def find_crash(self, *flags, **choices):
        summary = self.fuzz("--stop-on-crash", "-V", 60, *flags, **choices)
        assert summary["stopped"] == "a crash was found", summary
        return summary

    @contextlib.contextmanager
    def running(self, command, ending=signal.SIGKILL):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(
            command, cwd=self.folder, env=self.environment, text=True, start_new_session=True, **streams
        ) as process:
            try:
                yield process
            finally:
                process.send_signal(ending)

    @contextlib.contextmanager
    def campaign(self, *flags, **choices):
        """A campaign that has run its seeds."""
        with self.running(self.command(*flags, **choices)) as process:
            wait_for(
                lambda: process.poll() is not None or self.stats().get("fuzzer_pid") == str(process.pid),
                "the campaign to start",
            )
            assert process.poll() is None, process.stderr.read()
            yield process

    def stats(self):
        return read_stats(self.instance)

    def saved(self, folder, instance="default"):
        return [path.read_bytes() for path in saved_inputs(self.folder / "out" / instance / folder)]

    def survivors(self):
        return survivors("WORKDIR", str(self.folder))


def assert_refused(done, *words):
    assert done.returncode == 2, done.stderr
    # On a busy machine, a progress line or a note about cores may come first.
    last = done.stderr.splitlines()[-1]
    assert last.startswith("fuzzer: ") and "Traceback" not in done.stderr, done.stderr
    for word in words:
        assert word in last, last
