"""Stands between the runner and a stand-in for a cloud, to count requests and to answer as it does on a bad day."""

import http.client
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

# In place of a status: the real answer, with the connection closed halfway through its body.
CUT_SHORT = -1


@dataclass
class Trouble:
    method: str
    path_holds: str
    status: int | None  # None never answers
    code: str = ""
    times: int = 1
    # The request takes effect, and only its answer is lost.
    after_doing_it: bool = False


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream, delay=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.delay = urlsplit(upstream).netloc, delay
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.troubles, self.requests = [], []
        self.at_once = self.most_at_once = 0
        self.lock, self.closing = threading.Lock(), threading.Event()

    def trouble_for(self, method, path):
        with self.lock:
            self.requests.append((method, path))
            for trouble in self.troubles:
                if trouble.times and trouble.method == method and trouble.path_holds in path:
                    trouble.times -= 1
                    return trouble
        return None

    @contextmanager
    def counted(self):
        with self.lock:
            self.at_once += 1
            self.most_at_once = max(self.most_at_once, self.at_once)
        try:
            yield
        finally:
            with self.lock:
                self.at_once -= 1


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _query_runner(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        trouble = self.server.trouble_for(self.command, self.path)
        cut = trouble is not None and trouble.status == CUT_SHORT
        if trouble is None or cut or trouble.after_doing_it:
            with self.server.counted():
                time.sleep(self.server.delay)
                upstream = http.client.HTTPConnection(self.server.upstream)
                upstream.request(
                    self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"}
                )
                answer = upstream.getresponse()
                status, headers, data = answer.status, answer.getheaders(), answer.read()
                upstream.close()
        if trouble and trouble.status is None:
            self.server.closing.wait()
            self.close_connection = True
            return
        if trouble and not cut:
            error = f"<Error><Code>{trouble.code}</Code><Message>As arranged</Message></Error>"
            status, headers = trouble.status, []
            data = (f"<ErrorResponse>{error}</ErrorResponse>" if self.command == "POST" else error).encode()
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "connection", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        with suppress(BrokenPipeError):  # the client has given up waiting
            self.wfile.write(data[: len(data) // 2] if cut else data)
        self.close_connection |= cut

    do_GET = do_PUT = do_POST = do_DELETE = _query_runner

    def log_message(self, *_):
        pass


@contextmanager
def proxy_to(upstream, delay=0.0):
    with Proxy(upstream, delay) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.closing.set()
            proxy.shutdown()
