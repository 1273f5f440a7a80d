"""A scriptable model on loopback: Anthropic messages, OpenAI chat completions and OpenAI responses, streamed.

    with MockModel({"mutator.c": source}) as mock:          # every task is answered with these files
        run([..., "--agent", "mini"], env=mock.environ("mini", tmp_path))
        settings = mock.settings("mini", tmp_path)          # or in this process

The answer may also be a function from the request's text to files, or to any step below. `script` holds steps
to play first, one a call. The bridge's connection check is answered apart, and uses no step.

A test that runs the real `claude` or `codex` must carry `@own_network`, and start its mock inside.
"""

import base64
import ctypes
import dataclasses
import fcntl
import functools
import itertools
import json
import os
import shlex
import shutil
import socket
import struct
import sys
import tempfile
import threading
import traceback
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from fuzzer.base.resources import cache_dir
from fuzzer.bridge.settings import AgentSettings

KEY = "sk-made-up-key-0123456789abcdef"
PROGRAMS = Path(__file__).resolve().parents[2] / ".tools/agents/node_modules/.bin"
INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100
_ids = itertools.count(1)


@dataclass(frozen=True)
class Reply:
    """Text, and tool calls as (name, arguments). Arguments that are a string are sent as they are."""

    text: str = ""
    calls: tuple = ()
    cut_off: bool = False  # Ends at the limit on output tokens.
    refused: bool = False
    counted: bool = True  # False leaves the usage out.
    delay_s: float = 0  # Before the last event.
    reasoning: str = ""  # For chat completions: as DeepSeek's text, and as Gemini's signature on each call.
    input_tokens: int = INPUT_TOKENS  # For chat completions.


def call(name, /, **arguments):
    return Reply(calls=((name, arguments),))


@dataclass(frozen=True)
class Status:
    """With the code 200, it is an error event inside one of OpenAI's streams."""

    code: int
    message: str = "scripted error"
    headers: dict = field(default_factory=dict)
    fields: dict = field(default_factory=dict)  # More of the error's object.


@dataclass(frozen=True)
class Cut:
    """The stream stops in mid-reply: with a dropped connection, or `politely` with a proper end of body."""

    politely: bool = False


@dataclass(frozen=True)
class Silence:
    """No byte is ever sent."""


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        """Every string of the conversation."""
        return "\n".join(_strings(self.body.get("messages") or self.body.get("input")))

    @property
    def tools(self):
        declared = list(self.body.get("tools") or [])
        for item in self.body.get("input") or []:
            declared += item.get("tools") or []
        declared += [inner for tool in declared for inner in tool.get("tools") or []]
        return [tool.get("function", tool).get("name") or tool["type"] for tool in declared]

    @property
    def is_check(self):
        return "This is a connection check." in self.text


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


class MockModel:
    def __init__(self, answer=None, script=(), key=KEY, models=None, gate=lambda request: None):
        """Any other `key` gets 401, and any model outside `models` (if given) 404.

        `gate` sees every request, the check too, and may return a Status for it.
        """
        self.gate = gate
        self.answer, self.script, self.key, self.models = answer, list(script), key, models
        self.requests = []  # Those about tasks.
        self.checks = []
        self.stopping = threading.Event()
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.mock = self
        self._server.handle_error = lambda *_: isinstance(sys.exception(), OSError) or traceback.print_exc()
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self._server.shutdown()
        self._server.server_close()

    def environ(self, agent, home, provider="anthropic"):
        """A clean environment that selects `agent` and points it here. `provider` matters to mini alone."""
        environ = clean_environ(home)
        environ |= {"FUZZER_AGENT": agent, "FUZZER_AGENT_BASE_URL": self.url, "FUZZER_AGENT_API_KEY": KEY}
        if agent == "mini":
            environ["FUZZER_AGENT_PROVIDER"] = provider
        if agent in ("claude", "codex"):
            assert (PROGRAMS / agent).exists(), "run tests/bridge/setup.sh"
            assert _is_own_network(), f"a test that runs {agent} must carry @own_network"
        return environ

    def settings(self, agent, home, provider="anthropic", **changes):
        changes = {"retry_delay_s": 0.01} | changes
        return AgentSettings.from_environ(self.environ(agent, home, provider), **changes)

    def step_for(self, request):
        with self._lock:
            (self.checks if request.is_check else self.requests).append(request)
            offered = request.headers.get("x-api-key") or request.headers.get("authorization", "")
            if (offered := offered.removeprefix("Bearer ")) != self.key:
                return Status(401, f"Incorrect API key provided: {offered}")
            if self.models is not None and request.body.get("model") not in self.models:
                return Status(404, f"model: {request.body.get('model')} does not exist")
            if status := self.gate(request):
                return status
            if request.is_check:
                return Reply("ready")
            step = self.script.pop(0) if self.script else self.answer
        step = step(request.text) if callable(step) else step
        if step is None:
            return Reply("I have nothing to add.")
        step = step if isinstance(step, Reply | Status | Cut | Silence) else _writing(step, request)
        if isinstance(step, Reply) and "exec" in request.tools and "exec_command" not in request.tools:
            # With its newer models, codex offers its tools only through JavaScript.
            scripts = [f"text(await tools.{name}({json.dumps(arguments)}))" for name, arguments in step.calls]
            return dataclasses.replace(step, calls=tuple(("exec", script) for script in scripts))
        return step


def _writing(files, request):
    """The reply that makes whichever agent is asking write `files`."""
    files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    encoded = {name: base64.b64encode(data).decode() for name, data in files.items()}
    tools = request.tools
    if "write" in tools:
        writes = [
            ("write", {"path": n, "content": text, "encoding": "base64"}) for n, text in encoded.items()
        ]
        return Reply(calls=(*writes, ("try", {})))
    if not tools:
        return Reply("".join(f"{name}\n````\n{data.decode()}\n````\n" for name, data in files.items()))
    done = json.dumps(request.body.get("messages") or request.body["input"])
    if "Write" in tools:  # claude, which must read a file before it may replace it; text only.
        if '"name": "Write"' in done:
            return Reply("Done.")
        if "## Earlier attempts" in done and '"name": "Read"' not in done:
            return Reply(calls=tuple(("Read", {"file_path": name}) for name in files))
        return Reply(
            calls=tuple(("Write", {"file_path": n, "content": d.decode()}) for n, d in files.items())
        )
    if "base64 -d" in done:
        return Reply("Done.")
    commands = [
        f"mkdir -p {shlex.quote(os.path.dirname(name) or '.')}; echo {text} | base64 -d > {shlex.quote(name)}"
        for name, text in encoded.items()
    ]
    return shell("; ".join(commands))


def shell(command):
    """The reply that makes codex run `command`."""
    return call("exec_command", cmd=command, login=False)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self._error(Status(426 if self.headers.get("upgrade") else 404, "no such path"))

    def do_POST(self):
        mock = self.server.mock
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        if path not in _PROTOCOLS:
            return self._error(Status(404, "no such path"))
        request = Request(
            path, {name.lower(): value for name, value in self.headers.items()}, json.loads(body)
        )
        step = mock.step_for(request)
        self.close_connection = True
        if isinstance(step, Status) and step.code != 200:
            return self._error(step)
        if isinstance(step, Silence):
            return mock.stopping.wait()
        reply = Reply("This reply will never be finis") if isinstance(step, Cut | Status) else step
        calls = [
            (f"call_{next(_ids)}", n, a if isinstance(a, str) else json.dumps(a)) for n, a in reply.calls
        ]
        events = list(_PROTOCOLS[path](reply, calls, request.body["model"]))
        if isinstance(step, Status):
            error = {"message": step.message, **step.fields}
            failed = {"type": "response.failed", "response": {"status": "failed", "error": error}}
            events[1:] = [failed if path == "/v1/responses" else {"error": error}]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.send_header("connection", "close")
        self.end_headers()
        for event in events[:3] if isinstance(step, Cut) else events:
            if event is events[-1]:
                mock.stopping.wait(reply.delay_s)
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if step != Cut(politely=False):
            self.wfile.write(b"0\r\n\r\n")

    def _error(self, status):
        kinds = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}
        error = {"type": kinds.get(status.code, "api_error"), "message": status.message, **status.fields}
        data = json.dumps({"type": "error", "error": error}).encode()
        self.send_response(status.code)
        for name, value in {
            "content-type": "application/json",
            "connection": "close",
            **status.headers,
        }.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _messages(reply, calls, model):
    usage = {"input_tokens": INPUT_TOKENS * reply.counted, "output_tokens": 0}
    message = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None, "usage": usage}}
    blocks = [({"type": "text", "text": ""}, "text_delta", "text", reply.text)] if reply.text else []
    for id, name, arguments in calls:
        start = {"type": "tool_use", "id": id, "name": name, "input": {}}
        blocks.append((start, "input_json_delta", "partial_json", arguments))
    for index, (start, kind, name, text) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for half in _halves(text):
            yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, name: half}}
        yield {"type": "content_block_stop", "index": index}
    stop = (
        "refusal" if reply.refused else "max_tokens" if reply.cut_off else "tool_use" if calls else "end_turn"
    )
    usage = {"output_tokens": OUTPUT_TOKENS * reply.counted}
    details = {"type": "refusal", "category": "cyber", "explanation": "It was flagged."}
    delta = {"stop_reason": stop, "stop_sequence": None, "stop_details": details if reply.refused else None}
    yield {"type": "message_delta", "delta": delta, "usage": usage}
    yield {"type": "message_stop"}


def _chat(reply, calls, model):
    base = {"id": "chat", "object": "chat.completion.chunk", "created": 0, "model": model}

    def chunk(delta, finish=None):
        return base | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant"})
    for half in _halves(reply.reasoning) if reply.reasoning else ():
        yield chunk({"reasoning_content": half})
    for half in _halves(reply.text):
        yield chunk({"content": half})
    signed = {"extra_content": {"google": {"thought_signature": reply.reasoning}}} if reply.reasoning else {}
    for index, (id, name, arguments) in enumerate(calls):
        start = {"index": index, "id": id, "type": "function", "function": {"name": name}}
        yield chunk({"tool_calls": [start | signed]})
        for half in _halves(arguments):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    stop = "length" if reply.cut_off else "tool_calls" if calls else "stop"
    yield chunk({}, "content_filter" if reply.refused else stop)
    if reply.counted:
        yield base | {
            "choices": [],
            "usage": {"prompt_tokens": reply.input_tokens, "completion_tokens": OUTPUT_TOKENS},
        }


def _responses(reply, calls, model):
    response = {"id": f"resp_{next(_ids)}", "object": "response", "model": model, "output": []}
    yield {"type": "response.created", "response": response}
    items = []
    if reply.text:
        message = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "content": []}
        yield {"type": "response.output_item.added", "output_index": 0, "item": message}
        for half in _halves(reply.text):
            yield {"type": "response.output_text.delta", "item_id": message["id"], "delta": half}
        items.append(message | {"content": [{"type": "output_text", "text": reply.text, "annotations": []}]})
    for id, name, arguments in calls:
        if name == "exec":
            items.append({"type": "custom_tool_call", "call_id": id, "name": name, "input": arguments})
        else:
            items.append({"type": "function_call", "call_id": id, "name": name, "arguments": arguments})
    for index, item in enumerate(items):
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    response = response | {"output": items, "status": "completed"}
    if reply.counted:
        total = INPUT_TOKENS + OUTPUT_TOKENS
        response["usage"] = {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": total,
        }
    if reply.cut_off or reply.refused:
        reason = "content_filter" if reply.refused else "max_output_tokens"
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    yield {"type": f"response.{response['status']}", "response": response}


_PROTOCOLS = {"/v1/messages": _messages, "/v1/chat/completions": _chat, "/v1/responses": _responses}


def clean_environ(home):
    """Nothing of the caller's but the way to our programs and caches. `home`/home becomes HOME."""
    folder = Path(home) / "home"
    folder.mkdir(parents=True, exist_ok=True)
    found = [os.path.dirname(path) for name in ("node", "bwrap", "rustc") if (path := shutil.which(name))]
    path = [str(PROGRAMS), os.path.dirname(sys.executable), *found, "/usr/local/bin", "/usr/bin", "/bin"]
    return {
        "HOME": str(folder),
        "PATH": ":".join(dict.fromkeys(path)),
        "LANG": "C.UTF-8",
        "FUZZER_CACHE_DIR": cache_dir(),
        "RUSTUP_HOME": os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup"),
    }


def _is_own_network():
    with socket.socket() as probe:  # Only interfaces that have an address are listed.
        room = ctypes.create_string_buffer(4096)
        size, _ = struct.unpack(
            "iP", fcntl.ioctl(probe, 0x8912, struct.pack("iP", 4096, ctypes.addressof(room)))
        )
    return {room.raw[at : at + 16].rstrip(b"\0") for at in range(0, size, 40)} == {b"lo"}


def _enter_own_network():
    new_user, new_network = 0x10000000, 0x40000000
    uid, gid = os.getuid(), os.getgid()
    if ctypes.CDLL(None, use_errno=True).unshare(new_user | new_network):
        raise OSError(ctypes.get_errno(), "cannot create a network namespace")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 0x1))  # SIOCSIFFLAGS, IFF_UP


def own_network(test):
    """Run a test's body in a forked child whose network holds nothing but its own loopback."""

    @functools.wraps(test)
    def isolated(*args, **kwargs):
        with tempfile.TemporaryFile("w+") as report:
            if (pid := os.fork()) == 0:
                try:
                    ctypes.CDLL(None).prctl(1, 9)  # Dies with the test run.
                    _enter_own_network()
                    test(*args, **kwargs)
                    os._exit(0)
                except BaseException:
                    traceback.print_exc(file=report)
                    report.flush()
                finally:
                    os._exit(1)
            _, status = os.waitpid(pid, 0)
            report.seek(0)
            assert status == 0, report.read()

    return isolated
