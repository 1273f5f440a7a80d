"""A sequence as a shell script of curl commands. It makes new resources and holds no credentials."""

import json
import re
import shlex
from collections.abc import Sequence

from fuzzer.base.text import printable
from fuzzer.rest.http.steps import UNIQUE, Source, Step
from fuzzer.rest.http.wire import encode, rebase
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.operations import is_json, is_xml

_MARK = "fuzzervalue{}x"  # Stands for a shell variable while a request is encoded.
_VARIABLE = re.compile(rf"fuzzervalue(\d+)x|({UNIQUE.pattern})")
_PRELUDE = r"""
work=$(mktemp -d) || exit 2
trap 'rm -rf "$work"' EXIT
new_name() { printf 'fade%s' "$(od -An -N4 -tx1 /dev/urandom | tr -d ' \n')"; }
url() { jq -rn --arg text "$1" '$text | @uri'; }
json() { jq -n --arg text "$1" '$text' | sed 's/^"//; s/"$//'; }
xml() { jq -rn --arg text "$1" '$text | @html'; }
field() { jq -er "getpath($2)" "$work/$1.body"; }
header() { tr -d '\r' <"$work/$1.head" | awk -v name="$2:" 'tolower($1) == name { print $2; exit }'; }
lost() { echo "step $1 did not give the value that a later step needs" >&2; exit 2; }
failed=
must_work() { case $status in 2??) ;; *) failed=${failed:-"step $step gave $status"} ;; esac; }
"""


def auth_variable(header: str) -> str:
    return "AUTH_" + re.sub(r"[^A-Z0-9]", "_", header.upper())


def curl_script(
    title: str,
    steps: list[Step],
    base_url: str,
    auth_names: Sequence[str],
    timeout_s: float,
    base_path: str = "",
) -> str:
    script = _Script(steps, base_url, base_path)
    lines = [
        "#!/bin/sh",
        f"# {printable(title)}",
        "# Needs curl and jq. Exit 1: the last status is the same again; 0: it is not; 2: the set-up failed.",
    ]
    lines.append(f'[ -n "$REPLAY_TARGET" ] || REPLAY_TARGET={shlex.quote(base_url)}')
    curl = f"curl -q -sS --noproxy '*' --globoff --path-as-is --max-time {timeout_s:g}"
    for name in auth_names:
        lines.append(f': "${{{auth_variable(name)}:?set it to the value of that header}}"')
        curl += f' -H {shlex.quote(name + ": ")}"${auth_variable(name)}"'
    lines += [
        _PRELUDE,
        "send() {",
        '  step=$1 method=$2 path=$3; shift 3; : >"$work/$step.body"',
        """  if [ "$method" = HEAD ]; then set -- -I "$@"; else set -- -X "$method" "$@"; fi""",
        f"  status=$({curl} \\",
        """    -H 'Accept: application/json, */*;q=0.5' -D "$work/$step.head" -o "$work/$step.body" \\""",
        """    -w '%{http_code}' "$@" "$base$path")""",
        """  printf '%s %s %.200s\\n' "$status" "$method" "$path" """.rstrip(),
        "}",
        "",
    ]
    for number, step in enumerate(steps, start=1):
        is_set_up = step.reply.ok and step is not steps[-1]
        lines += [*script.step(number, step), *["must_work"] * is_set_up, ""]
    lines += [
        f"""head -c 2000 "$work/{len(steps)}.body" | tr -d '\\000-\\011\\013-\\037'; echo""",
        f'[ "$status" != {steps[-1].reply.status:03} ] || {{ echo "the same status again"; exit 1; }}',
        "case $status in 000 | 401) must_work ;; esac",
        '[ -z "$failed" ] || { echo "the set-up failed, so this shows nothing: $failed" >&2; exit 2; }',
    ]
    return "\n".join(lines) + "\n"


class _Script:
    def __init__(self, steps: list[Step], base_url: str, base_path: str) -> None:
        self._base_url, self._base_path = base_url, base_path
        self._base = ""  # What the script has last set $base to.
        self._numbers = {step: number for number, step in enumerate(steps, start=1)}
        self._names: dict[str, str] = {}
        self._values: dict[Source, int] = {}
        self._lines: list[str] = []

    def step(self, number: int, step: Step) -> list[str]:
        self._lines = []
        values, numeric = step.values, []
        for place, source in step.sources.items():
            # A value from an earlier request is written out; its unique part becomes a variable.
            if source.pointer[0] in ("reply", "reply_header", "location"):
                mark = _MARK.format(self._value(source))
                if not isinstance(trees.get(values, place), str):
                    numeric.append(mark)
                values = trees.replaced(values, place, mark)
        request = encode(step.operation, values)
        dropped, added = rebase(self._base_url, self._base_path, request.base_path)
        base = f"${{REPLAY_TARGET%{shlex.quote(dropped)}}}" if dropped else "$REPLAY_TARGET"
        if (base := base + (shlex.quote(added) if added else "")) != self._base:
            self._base = base
            self._lines.append(f"base={base}")
        command = f"send {number} {request.method} {self._word(request.path, 'url')}"
        for name, value in request.headers.items():
            header = f"{name}: {value}" if value else f"{name};"
            command += f" -H {self._word(header, 'url' if name == 'Cookie' else '')}"
        if request.body is not None:
            media_type, body = request.headers["Content-Type"], request.body.decode("latin-1")
            for mark in numeric:
                body = body.replace(f'"{mark}"', mark)
            escape = "json" if is_json(media_type) else "url" if "urlencoded" in media_type else ""
            escape = "xml" if is_xml(media_type) else escape
            self._lines.append(f'{self._printf(body, escape)} >"$work/request"')
            command += ' --data-binary "@$work/request"'
        return [*self._lines, command]

    def _value(self, source: Source) -> int:
        if source not in self._values:
            index = self._values[source] = len(self._values) + 1
            number, (where, *path) = self._numbers[source.step], source.pointer
            if where == "reply":
                keys = [int(key) if str(key).isdecimal() else key for key in path]
                read = f"field {number} {shlex.quote(json.dumps(keys))}"
            elif where == "location":
                read = f"header {number} location | sed 's/?.*//; s,/*$,,; s,.*/,,' | grep ."
            else:
                read = f"header {number} {shlex.quote(str(path[0]))} | grep ."
            self._lines.append(f"value{index}=$({read}) || lost {number}")
        return self._values[source]

    def _variable(self, match: re.Match[str], escape: str) -> str:
        if match[1]:
            return f'"$({escape} "$value{match[1]}")"' if escape else f'"$value{match[1]}"'
        if match[2] not in self._names:
            self._names[match[2]] = f"name{len(self._names) + 1}"
            self._lines.append(f"{self._names[match[2]]}=$(new_name)")
        return f'"${self._names[match[2]]}"'

    def _word(self, text: str, escape: str) -> str:
        """ASCII `text` as one shell word."""
        word, end = "", 0
        for match in _VARIABLE.finditer(text):
            literal, end = text[end : match.start()], match.end()
            word += (shlex.quote(literal) if literal else "") + self._variable(match, escape)
        return word + (shlex.quote(text[end:]) if text[end:] else "")

    def _printf(self, text: str, escape: str) -> str:
        """A command that prints any bytes, NUL included."""
        arguments = [self._variable(match, escape) for match in _VARIABLE.finditer(text)]
        layout = re.sub(
            r"[^ -~]|^-", lambda m: f"\\{ord(m[0]):03o}", text.replace("\\", "\\\\").replace("%", "%%")
        )
        return " ".join(["printf", shlex.quote(_VARIABLE.sub("%s", layout)), *arguments])
