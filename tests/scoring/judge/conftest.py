import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.authorization = self.headers["Authorization"]
        self.server.path, self.server.azure_key = self.path, self.headers["api-key"]
        reply = self.server.script(request)
        headers = []
        if isinstance(reply, tuple):
            status, body, *headers = reply
        else:
            content = reply if isinstance(reply, str) else json.dumps(reply)
            status, body = 200, json.dumps({"choices": [{"message": {"content": content}}]})
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """An endpoint whose `script(request)` gives the model's text, or a status, body and headers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        for name in ("XDG_CACHE_HOME", "HOME"):
            monkeypatch.setenv(name, str(tmp_path / "cache"))
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.delenv("OPENAI_API_KEY", raising=False)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
