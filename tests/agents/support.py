"""A campaign in the background, whose requests a test answers."""

import json
import subprocess
import sys
import time

from tests.quality.support import write_seed

# With -s and -E, stalls are judged by counted work, and so come within a second or two.
UNTIL_CRASH = ("-s", 1, "-E", 10**12, "-V", 120, "--stop-on-crash")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


class Running:
    def __init__(self, folder, *flags, env=None, command=("./target",)):
        write_seed(folder)
        self.out = folder / "out"
        words = [sys.executable, "-m", "fuzzer", "-i", "seeds", "-o", "out", "--json", *map(str, flags)]
        self.process = subprocess.Popen([*words, "--", *command], cwd=folder, env=env, stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def request(self, name="*"):
        return wait_for(lambda: next(self.out.glob(f"inbox/{name}/request.md"), None))

    def stop(self):
        self.process.terminate()
        return self.summary()

    def summary(self):
        return json.loads(self.process.stdout.read())


def answer(request, files):
    """Drop the files into the inbox, and return the verdict."""
    (verdict := request.with_name("verdict.md")).unlink(missing_ok=True)
    for name, text in files.items():
        (request.parent / name).parent.mkdir(exist_ok=True)
        (request.parent / name).write_text(text)
    return wait_for(lambda: verdict.exists() and verdict.read_text())
