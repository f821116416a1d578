"""A reverse proxy on loopback that ends TLS, as Caddy or nginx does in front of a server."""

import ssl
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_CERTIFICATE = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=h3-test"


@contextmanager
def tls_proxy(port, folder, *, keeps_host):
    """Yields its URL and a context that trusts it. Caddy keeps the Host header; Apache sends X-Forwarded-Host."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = [*_CERTIFICATE.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            with suppress(OSError):  # a browser hangs up at will
                super().handle()

        def do_GET(self):
            headers = dict(self.headers) | {"X-Forwarded-Proto": "https"}
            if not keeps_host:
                headers["X-Forwarded-Host"] = headers.pop("Host")
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(HTTPConnection("127.0.0.1", port)) as server:
                server.request(self.command, self.path, body, headers)
                reply = server.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name.lower() != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                while chunk := reply.read1():
                    self.wfile.write(chunk)

        do_POST = do_PUT = do_DELETE = do_GET

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{proxy.server_port}", ssl.create_default_context(cafile=certificate)
        finally:
            proxy.shutdown()
