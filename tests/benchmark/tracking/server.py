"""As much of a W&B server as the real client needs, on loopback."""

import contextlib
import gzip
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refused = {}  # the status with which it answers `file_stream` or `files`
        self.runs, self.streamed, self.files = {}, defaultdict(lambda: defaultdict(list)), {}

    def answer(self, query, variables):
        if "upsertBucket" in query:
            name = variables.get("name") or variables["id"]
            self.runs.setdefault(name, {}).update({key: value for key, value in variables.items() if value})
            project = {"name": "pplboard", "entity": {"name": "team"}}
            return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/upload/{name}"} for name in variables["files"]]
            return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}
        if "createArtifact(" in query:  # as one that it has already
            artifact = {"id": "a", "state": "COMMITTED", "artifactSequence": {"latestArtifact": None}}
            return {"createArtifact": {"artifact": artifact}}
        if "query ArtifactType" in query:
            return {"project": None}
        return {"viewer": {"id": "user", "entity": "team", "username": "user"}, "serverInfo": {"features": []}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.body())
        if not self.path.endswith("file_stream"):
            self.reply(200, {"data": self.server.answer(body["query"], body.get("variables") or {})})
            return
        if (status := self.server.refused.get("file_stream", 200)) == 200:
            for name, chunk in body.get("files", {}).items():
                self.server.streamed[self.path.split("/")[-2]][name] += chunk["content"]
        self.reply(status, {})

    def do_PUT(self):
        body = self.body()
        if (status := self.server.refused.get("files", 200)) == 200:
            self.server.files[self.path.removeprefix("/upload/")] = body
        self.reply(status, {})

    def body(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(content) if self.headers.get("Content-Encoding") == "gzip" else content

    def reply(self, status, value):
        content = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
