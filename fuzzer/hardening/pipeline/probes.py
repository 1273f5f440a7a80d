"""Stage 4: put a log probe at the entry of each mapped function, rebuild, and take the probes out again.

The probes are ours, not a model's, so nothing untrusted enters the compiler's build.
"""

import difflib
import re
import subprocess
from pathlib import Path

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.files import write_atomic
from fuzzer.hardening import retrieval
from fuzzer.hardening.coverage import PROBE_MARK, PROBE_VARIABLE
from fuzzer.hardening.pipeline import records
from fuzzer.hardening.pipeline.records import Job, Mapped, Probes

_OPEN, _CLOSE = f"/*{PROBE_MARK}*/", f"/*end-{PROBE_MARK}*/"
_PROBE = re.compile(f"{re.escape(_OPEN)}.*?{re.escape(_CLOSE)}")


def _probe(name: str) -> str:
    """One line, so that line numbers stay; and no header, since compilers poison the usual names."""
    message = f"{PROBE_MARK} {name}"
    return (
        f'{_OPEN} {{ extern char *hardening_getenv(const char *) __asm__("getenv"); '
        'extern long hardening_write(int, const void *, unsigned long) __asm__("write"); '
        f'static int hardening_hit; if (!hardening_hit && hardening_getenv("{PROBE_VARIABLE}")) '
        f'hardening_write(2, "{message}\\n", {len(message) + 1}); hardening_hit = 1; }} {_CLOSE}'
    )


def with_probes(path: Path, text: str, names: set[str]) -> str:
    functions = [function for function in retrieval.functions_of(path, text) if function.function in names]
    if missing := names - {function.function for function in functions}:
        raise UsageError(f"{path}: it no longer defines {min(missing)}; redo --stage map")
    for function in reversed(functions):
        text = text[: function.body_offset] + _probe(function.function) + text[function.body_offset :]
    return text


def _replace(path: Path, text: str) -> None:
    mode = path.stat().st_mode
    write_atomic(path, text.encode("latin-1"))
    path.chmod(mode)


def run(job: Job) -> None:
    mapped, made_from = records.read(job, Mapped)
    if records.is_current(job, Probes, made_from):
        return
    wanted: dict[Path, set[str]] = {}
    for site in (site for sites in mapped.sites.values() for site in sites):
        wanted.setdefault(Path(site.path).resolve(), set()).add(site.function)
    # A killed run may have left its probes behind.
    originals = {path: _PROBE.sub("", retrieval.read_code(path)) for path in wanted}
    patched = {path: with_probes(path, originals[path], names) for path, names in wanted.items()}
    patch = "".join(
        line
        for path in wanted
        for line in difflib.unified_diff(
            originals[path].splitlines(True), patched[path].splitlines(True), str(path), str(path)
        )
    )
    write_atomic(job.out / "probes.patch", patch.encode("latin-1", errors="replace"))
    log = job.out / "rebuild.log"
    job.notify(f"probes: rebuilding with {sum(map(len, wanted.values()))} probes; see {log}")
    assert job.build_command is not None, "checked by plan()"
    try:
        for path, text in patched.items():
            _replace(path, text)
        with log.open("wb") as output:
            built = subprocess.run(
                job.build_command, shell=True, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
    finally:
        for path, text in originals.items():
            _replace(path, text)
    if built.returncode:
        raise RunError(f"--build exited with code {built.returncode}; see {log}. The source is as it was")
    names = {name: sorted({site.function for site in sites}) for name, sites in mapped.sites.items()}
    records.write(job, Probes(made_from=made_from, names=names))
