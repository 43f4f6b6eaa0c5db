"""A web server and a mail server on loopback, which keep what they are sent."""

import email
import email.policy
import json
import socketserver
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def _serving(server):
    server.received = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.answers.pop(0) if self.server.answers else 200
        self.server.requests.append((self.path, self.headers))
        if status == 200:
            self.server.received.append(body)
        self.send_response(status)
        self.send_header("Location", "/sign-in")
        self.end_headers()

    def do_GET(self):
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
        while (verb := self.rfile.readline()[:4].upper()) not in (b"", b"QUIT"):
            if verb == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                lines = [line.removeprefix(b".") for line in iter(self.rfile.readline, b".\r\n")]
                self.server.received.append(email.message_from_bytes(b"".join(lines), policy=email.policy.default))
            self.wfile.write(b"550 no such user\r\n" if verb == b"RCPT" and self.server.refuses else b"250 ok\r\n")
        self.wfile.write(b"221 bye\r\n")


def mail_inbox():
    """`received` has each email. With `refuses`, no recipient exists."""
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Smtp)
    server.refuses = False
    server.url = f"mailto://127.0.0.1:{server.server_address[1]}?smtp=127.0.0.1&from=qc@shop.test&to=team@shop.test"
    return _serving(server)
