"""An HTTP server on the loopback interface, which the mock data services extend."""

import subprocess
import sys
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

POLL_SECONDS = 0.01


@dataclass
class Response:
    """A response to send.

    Attributes:
        missing_byte_count: Added to Content-Length, so that the connection closes too early.
        delay: The seconds to wait before sending.
    """

    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    missing_byte_count: int = 0
    delay: float = 0


@dataclass
class Request:
    """A request that was received. `arrival_time` is a value of `time.monotonic`."""

    path: str
    query: dict
    headers: dict
    arrival_time: float


class MockServer(ThreadingHTTPServer):
    """Serves while its `with` block runs. A subclass overrides `build_response`.

    Attributes:
        url: The server's base URL.
        latency: The seconds to wait before every response.
        queued_responses: For each key, the responses to send before the normal one. The key is a
            URL path, unless the subclass defines another.
        requests: Every request so far, in order of arrival.
        max_concurrent_requests: The largest number of requests that were in progress at once.
    """

    request_queue_size = 64

    def __init__(self, latency=0):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.latency = latency
        self.queued_responses = defaultdict(list)
        self.requests = []
        self.max_concurrent_requests = 0
        self._active_request_count = 0
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(POLL_SECONDS,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Print nothing, since clients disconnect on purpose."""

    def has_queued_responses(self):
        return any(self.queued_responses.values())

    def pop_queued_response(self, key):
        """Return the next response that is queued under `key`, or None."""
        queue = self.queued_responses[key]
        return queue.pop(0) if queue else None

    def build_response(self, request):
        return self.pop_queued_response(request.path) or Response(status=404)

    def serve_request(self, request):
        """Record `request`, and return its response after the latency and any delay."""
        with self._lock:
            self.requests.append(request)
            self._active_request_count += 1
            self.max_concurrent_requests = max(
                self.max_concurrent_requests, self._active_request_count
            )
        response = self.build_response(request)
        self._closing.wait(self.latency + response.delay)
        with self._lock:
            self._active_request_count -= 1
        return response


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        request = Request(url.path, query, dict(self.headers), time.monotonic())
        response = self.server.serve_request(request)

        content_length = len(response.body) + response.missing_byte_count
        headers = {"Content-Length": content_length, **response.headers}
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(response.body)
        self.close_connection = response.missing_byte_count > 0

    def log_message(self, *_):
        """Print nothing."""


def kill_fetch_after_spooling(arguments, output_path, frame_count):
    """Run `fetch` in a subprocess, and kill it once it has spooled `frame_count` frames.

    Return its exit status.
    """
    command = [sys.executable, "-m", "aerosolcast", "fetch", *arguments, "-o", output_path]
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            spooled_paths = list(output_path.parent.glob(".*/*.npz"))
            if len(spooled_paths) >= frame_count:
                break
            time.sleep(0.05)
        time.sleep(0.3)  # Lets it finish writing the last file.
        process.kill()
    return process.returncode
