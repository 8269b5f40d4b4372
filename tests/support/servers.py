"""Stand-ins for Google Cloud Storage on loopback, for the real client to talk to.

`bucket` is a fresh bucket on gcp-storage-emulator, whose requests `emulator` records. `faulty_bucket`
is one on `faulty_server`, which has what the emulator lacks: preconditions, pages and faults.
"""

import base64
import itertools
import json
import random
import re
import socket
import struct
import threading
import uuid
from collections import deque
from datetime import UTC, datetime
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c
import pytest


class RecordingServer(HTTPServer):
    """Serves on a free port, and keeps `requests` as (method, path with query)."""

    request_queue_size = 256

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def downloads(self):
        """The URL of each object whose bytes were asked for since `requests` was last cleared."""
        found = (re.search(r"/b/([^/]+)/o/([^?]+)\?.*alt=media", path) for _, path in list(self.requests))
        return [f"gs://{match[1]}/{unquote(match[2])}" for match in found if match]


class Recorded:
    def parse_request(self):
        understood = super().parse_request()
        if understood:
            self.server.requests.append((self.command, self.path))
        return understood

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def emulator():
    from gcp_storage_emulator.server import RequestHandler
    from gcp_storage_emulator.storage import Storage

    class Handler(Recorded, RequestHandler):
        pass

    contents = Storage(use_memory_fs=True)
    server = RecordingServer(partial(Handler, contents))
    server.contents = contents
    yield server
    server.stop()


@pytest.fixture
def bucket(emulator, monkeypatch):
    from gcp_storage_emulator.handlers.buckets import create_bucket

    name = f"test-{uuid.uuid4().hex[:12]}"
    create_bucket(name, emulator.contents)
    emulator.requests.clear()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator.address)
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    yield f"gs://{name}"
    emulator.contents.wipe()  # Each of its writes takes time in proportion to all that it holds.


class FaultyServer(RecordingServer, ThreadingHTTPServer):
    """One bucket behind the JSON API.

    A fault is an HTTP status, "reset" (before the request takes effect), "lost" (after it has), or
    for a download "truncated" (the connection ends early), "short" (and the length agrees) or
    "corrupt". A fault that does not apply to a request leaves it alone.
    """

    TRANSIENT = (429, 500, 502, 503, 504, "reset", "lost", "truncated", "corrupt")

    def __init__(self):
        self.bucket = f"faulty-{uuid.uuid4().hex[:12]}"
        self.objects = {}  # name: (resource, bytes)
        self.uploads = {}  # id: (resource, query, bytes so far)
        self.page_size = 3
        self.faults_served = []
        self.before_write = None  # Called once, ahead of the next upload's precondition.
        self.lock = threading.RLock()
        self._generations = itertools.count(1_700_000_000_000_000)
        self.heal()
        super().__init__(FaultyHandler)

    def inject(self, *faults, on=""):
        """Gives these faults, in order, to the next requests whose "METHOD path" matches `on`."""
        self._planned.extend((on, fault) for fault in faults)

    def misbehave(self, share, seed=0, faults=TRANSIENT):
        """Gives one of these faults to a share of all requests."""
        self._share, self._random, self._faults = share, random.Random(seed), faults

    def heal(self):
        self._planned = deque()
        self.misbehave(0)

    def next_fault(self, request):
        if self._planned and re.search(self._planned[0][0], request):
            fault = self._planned.popleft()[1]
        elif self._random.random() < self._share:
            fault = self._random.choice(self._faults)
        else:
            return None
        self.faults_served.append(fault)
        return fault

    def put(self, name, data, **fields):
        """Stores an object behind the client's back; `fields` go into its resource."""
        with self.lock:
            resource = {
                **fields,
                "name": name,
                "bucket": self.bucket,
                "size": str(len(data)),
                "generation": str(next(self._generations)),
                "updated": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
                "crc32c": base64.b64encode(google_crc32c.Checksum(data).digest()).decode(),
            }
            self.objects[name] = (resource, data)
            return resource


def _refusal(status):
    return status, {}, {"error": {"code": status, "message": f"refused with {status}"}}


class FaultyHandler(Recorded, BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            fault = self.server.next_fault(f"{self.command} {self.path}")
            if isinstance(fault, int):
                status, headers, content = _refusal(fault)
            elif fault != "reset":
                status, headers, content = self.route(body)
        if fault in ("reset", "lost"):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            self.connection.close()
            return
        if isinstance(content, dict):
            content, fault = json.dumps(content).encode(), None
            headers["Content-Type"] = "application/json"
        sent = content[: len(content) // 2] if fault in ("truncated", "short") else content
        if fault == "corrupt" and status == 200:  # A range has no checksum to tell it by.
            sent = content[:-1] + bytes(byte ^ 1 for byte in content[-1:])
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(sent if fault == "short" else content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(sent)
        self.close_connection = fault == "truncated"

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # The client hung up, as a killed worker does.
            self.close_connection = True

    def route(self, body):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        match = re.fullmatch(r"(?:/upload|/download)?/storage/v1/b/([^/]+)/o(?:/(.+))?", url.path)
        if not match or match[1] != self.server.bucket:
            return _refusal(404)
        if self.command in ("POST", "PUT"):
            return self.upload(query, body)
        if not match[2]:
            return self.listing(query)
        resource, data = self.server.objects.get(unquote(match[2]), (None, None))
        if not resource or query.get("generation", resource["generation"]) != resource["generation"]:
            return _refusal(404)
        if self.command == "DELETE":
            del self.server.objects[resource["name"]]
            return 204, {}, b""
        return self.download(resource, data) if query.get("alt") == "media" else (200, {}, resource)

    def listing(self, query):
        prefix, found = query.get("prefix", ""), {}
        for name, (resource, _) in self.server.objects.items():
            if name.startswith(prefix):
                head, slash, _ = name[len(prefix) :].partition("/")
                found |= {f"{prefix}{head}/": None} if slash and "delimiter" in query else {name: resource}
        names = sorted(name for name in found if name > query.get("pageToken", ""))
        shown = names[: self.server.page_size]
        page = {
            "items": [found[name] for name in shown if found[name]],
            "prefixes": [name for name in shown if not found[name]],
        }
        return 200, {}, page | ({"nextPageToken": shown[-1]} if len(names) > len(shown) else {})

    def download(self, resource, data):
        headers = {"x-goog-generation": resource["generation"], "x-goog-hash": f"crc32c={resource['crc32c']}"}
        if "contentEncoding" in resource:
            headers["Content-Encoding"] = headers["x-goog-stored-content-encoding"] = "gzip"
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not span:
            return 200, headers, data
        start, end = int(span[1]), min(int(span[2] or len(data)), len(data) - 1)
        if start >= len(data):
            return _refusal(416)
        return 206, headers | {"Content-Range": f"bytes {start}-{end}/{len(data)}"}, data[start : end + 1]

    def upload(self, query, body):
        if "upload_id" in query:
            resource, query, data = self.server.uploads[query["upload_id"]]
            data += body
            if len(data) < int(self.headers["Content-Range"].rpartition("/")[2]):
                return 308, {"Range": f"bytes=0-{len(data) - 1}"}, {}
        elif query["uploadType"] == "resumable":
            upload_id = uuid.uuid4().hex
            self.server.uploads[upload_id] = (json.loads(body), query, bytearray())
            return 200, {"Location": f"{self.server.address}{self.path}&upload_id={upload_id}"}, {}
        else:
            parts = (b"\r\n" + body).split(b"\r\n--" + self.headers.get_param("boundary").encode())
            head, data = (part.partition(b"\r\n\r\n")[2] for part in parts[1:3])
            resource = json.loads(head)
        hook, self.server.before_write = self.server.before_write, None
        if hook:
            hook()
        generation = self.server.objects.get(resource["name"], ({"generation": "0"},))[0]["generation"]
        if query.get("ifGenerationMatch", generation) != generation:
            return _refusal(412)
        return 200, {}, self.server.put(data=bytes(data), **resource)


@pytest.fixture
def faulty_server(monkeypatch):
    server = FaultyServer()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.address)
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("SHARDFIT_STORAGE_TIMEOUT", "10")  # The waits between retries shrink with it.
    yield server
    server.stop()


@pytest.fixture
def faulty_bucket(faulty_server):
    return f"gs://{faulty_server.bucket}"
