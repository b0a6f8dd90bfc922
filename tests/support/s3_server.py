"""moto's S3 on loopback, behind a layer that logs requests and can be made to misbehave."""

import logging
import socket
import threading
from collections import Counter
from contextlib import contextmanager

from moto.server import create_backend_app
from werkzeug.serving import make_server

KEY, SECRET = "test-key-id", "test-secret-value"
SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"
NOT_IMPLEMENTED = b"<Error><Code>NotImplemented</Code><Message>If-Match</Message></Error>"
DENIED = b"<Error><Key>%s</Key><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


class Store:
    def __init__(self):
        self.requests = []
        self.moved = Counter()
        """The bytes sent and received, by method and path."""
        self.fault = lambda method, path: None
        """May return "throttle", "drop", "unconditional" to refuse If-Match, or "keep" to refuse
        to delete train/00001.tokens.npy."""
        self.options = {}
        self._app = create_backend_app("s3")
        self._one_at_a_time = threading.Lock()  # moto's objects are not safe to share.

    def __call__(self, environ, start_response):
        request = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        self.requests.append(request)
        fault = self.fault(*request)
        if fault == "throttle":
            start_response("503 Slow Down", [("Content-Length", str(len(SLOW_DOWN)))])
            yield SLOW_DOWN
            return
        if fault == "unconditional" and "HTTP_IF_MATCH" in environ:
            start_response("501 Not Implemented", [("Content-Length", str(len(NOT_IMPLEMENTED)))])
            yield NOT_IMPLEMENTED
            return
        if fault == "keep":  # S3 reports a bulk delete's failures in a successful reply.
            body, is_bulk = DENIED % b"out/train/00001.tokens.npy", request[0] == "POST"
            body = b"<DeleteResult>%s</DeleteResult>" % body if is_bulk else body
            status = "200 OK" if is_bulk else "403 Forbidden"
            start_response(status, [("Content-Length", str(len(body)))])
            yield body
            return
        with self._one_at_a_time:
            body = b"".join(self._app(environ, start_response))
            self.moved[request] += len(body) + int(environ.get("CONTENT_LENGTH") or 0)
        if fault == "drop":
            if body:
                yield body[: len(body) // 2]
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            return
        yield body


@contextmanager
def serving():
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    store = Store()
    server = make_server("127.0.0.1", 0, store, threaded=True)
    store.options = {
        "key": KEY,
        "secret": SECRET,
        "endpoint_url": f"http://127.0.0.1:{server.port}",
    }
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield store
    finally:
        server.shutdown()
