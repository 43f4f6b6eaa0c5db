"""A web server and a mail server on loopback, which keep what they are sent."""

import email
import email.policy
import json
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# In place of a status: the server takes the request, and then says nothing, or never finishes its answer.
SILENT, TRICKLES = "silent", "trickles"


@contextmanager
def _serving(server):
    server.received, server.stalling, server.closing = [], threading.Event(), threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.closing.set()
        server.shutdown()
        server.server_close()


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.answers.pop(0) if self.server.answers else 200
        self.server.requests.append((self.path, self.headers))
        if status == 200:
            self.server.received.append(body)
        if status in (SILENT, TRICKLES):
            self._stall(status)
            return
        self.send_response(status)
        self.send_header("Location", "/sign-in")
        self.end_headers()

    def _stall(self, how):
        self.server.stalling.set()
        with suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: " if how == TRICKLES else b"")
            while not self.server.closing.wait(0.02):
                self.wfile.write(b"." if how == TRICKLES else b"")

    def do_GET(self):
        if self.path == f"/{TRICKLES}":
            self._stall(TRICKLES)
            return
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def web_inbox():
    """`answers` are the statuses of the next requests, `requests` has every try, and `received` the JSON it took."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Hook)
    server.answers, server.requests, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
    return _serving(server)


class _Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        while (verb := (command := self.rfile.readline())[:4].upper()) not in (b"", b"QUIT"):
            if verb == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                lines = [line.removeprefix(b".") for line in iter(self.rfile.readline, b".\r\n")]
                self.server.received.append(email.message_from_bytes(b"".join(lines), policy=email.policy.default))
            refused = verb == b"RCPT" and any(name.encode() in command for name in self.server.refuses)
            self.wfile.write(b"550 no such user\r\n" if refused else b"250 ok\r\n")
        self.wfile.write(b"221 bye\r\n")


def mail_inbox():
    """`received` has each email. The recipients in `refuses` do not exist."""
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Smtp)
    server.refuses = set()
    server.url = f"mailto://127.0.0.1:{server.server_address[1]}?smtp=127.0.0.1&from=qc@shop.test&to=team@shop.test"
    return _serving(server)
