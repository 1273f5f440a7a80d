"""Servers on loopback, and running `fuzzer rest` against them."""

import contextlib
import io
import json
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import uvicorn

from fuzzer.cli import main
from fuzzer.rest import selection
from fuzzer.rest.settings import Scope
from tests.rest import shop

AUTH = ("--auth-header", f"Authorization: Bearer {shop.TOKEN}")


@contextlib.contextmanager
def shop_server():
    """The URL of a new, empty shop, and its application."""
    app = shop.make_app()
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        server = uvicorn.Server(uvicorn.Config(app, log_level="critical", lifespan="off"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", app
        finally:
            server.should_exit = True
            thread.join()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(self)
        if answer := self.server.answer(self):
            status, body, headers = (*answer, {})[:3]
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any


@contextlib.contextmanager
def plain_server(answer=lambda request: (200, {})):
    """`answer` gives (status, body[, headers]), or None to drop the connection. `.requests` keeps all."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.requests = answer, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def write_spec(folder, paths, **more):
    path = folder / "spec.json"
    path.write_text(json.dumps({"openapi": "3.0.3", "info": {"title": "t"}, "paths": paths, **more}))
    return path


def only_operation(folder, node, path="/a", method="post", **more):
    spec = write_spec(folder, {path: {method: node}}, **more)
    return next(iter(selection.load(Scope(str(spec))).operations.values()))


def fuzzer(*arguments):
    """Exit code, standard output and standard error."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        code = main(["rest", *map(str, arguments)])
    return code, out.getvalue(), err.getvalue()


@dataclass
class Run:
    code: int
    stderr: str
    summary: dict
    folder: Path
    records: list

    @property
    def requests(self):
        return [record for record in self.records if record["type"] == "request"]

    @property
    def working(self):
        return {request["operation"] for request in self.requests if 200 <= request["status"] < 300}

    def findings(self, flaw):
        return [finding for finding in self.summary["findings"] if finding["flaw"] == flaw]


def run(folder, spec, target, *arguments, requests=40, seed=1):
    limits = ("--max-requests", requests, "--seed", seed, "--log-dir", folder / "logs")
    code, out, err = fuzzer("run", "--spec", spec, "--target", target, *limits, "--json", *arguments)
    assert out, err
    summary = json.loads(out)
    results = Path(summary["folder"])
    return Run(
        code, err, summary, results, [*map(json.loads, (results / "log.jsonl").read_text().splitlines())]
    )


def run_shop(folder, *arguments, **limits):
    with shop_server() as (url, app):
        result = run(folder, f"{url}/openapi.json", url, *AUTH, *arguments, **limits)
    result.app = app
    return result
