"""Stands in front of Postgres, to count statements and to make each as slow to start as a cloud warehouse's."""

import re
import socket
import threading
import time
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

# These are neither counted nor delayed, since cloud warehouses are mostly used without transactions.
_TRANSACTION_ONLY = re.compile(r"(\s|;|/\*.*?\*/|begin|commit|rollback)*", re.IGNORECASE | re.DOTALL)


class SlowProxy(ThreadingTCPServer):
    """`statements` has the SQL of each request, which may hold several. It reads psycopg2's protocol, without TLS."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, upstream: tuple[str, int], delay: float):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.upstream, self.delay = upstream, delay
        self.statements: list[str] = []

    @property
    def profile(self) -> dict:
        """What a dbt profile needs changed to come through here."""
        return {"host": "127.0.0.1", "port": self.server_address[1], "sslmode": "disable"}


class _Forwarder(BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.upstream) as server, suppress(OSError):
            for each in (server, self.request):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._answer, args=(server,), daemon=True).start()
            client, kind = self.request.makefile("rb"), b""  # the first message has no kind
            while size := client.read(4):
                body = client.read(int.from_bytes(size, "big") - 4)
                if kind == b"Q" and not _TRANSACTION_ONLY.fullmatch(sql := body[:-1].decode()):
                    self.server.statements.append(sql)
                    time.sleep(self.server.delay)
                server.sendall(kind + size + body)
                kind = client.read(1)
            server.shutdown(socket.SHUT_RDWR)

    def _answer(self, server):
        with suppress(OSError):
            while data := server.recv(1 << 16):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)


@contextmanager
def slow_proxy(server, delay: float = 0.0):
    with SlowProxy((server.host, server.port), delay) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
