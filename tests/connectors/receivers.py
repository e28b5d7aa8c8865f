"""A real SMTP server and a webhook on loopback, which keep what they are sent."""

import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.support.server import free_port

TOKEN = "t0ken-in-the-path"


class MailServer:
    """Refuses the mailbox `nobody`. `got` has each mail's subject and text."""

    def __init__(self):
        self.got, self.mails, self.port = [], [], free_port()
        self._server = Controller(self, "127.0.0.1", self.port)

    def url(self, to="shift@plant.example"):
        return f"mailto://127.0.0.1:{self.port}?from=nowlab@plant.example&to={to}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 No such mailbox"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mails.append(mail)
        self.got.append((str(mail["Subject"]), mail.get_body(["plain"]).get_content()))
        return "250 OK"


class Webhook:
    """Answers with `status`, once `may_answer` is set. `got` has the titles and texts it took."""

    def __init__(self):
        self.got, self.tries, self.status, self.may_answer = [], 0, 200, threading.Event()
        self.may_answer.set()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                hook.tries += 1
                hook.may_answer.wait()
                if (status := hook.status) == 200:
                    hook.got.append((sent["title"], sent["message"]))
                self.send_response(status)
                self.flush_headers()
                self.wfile.write(b"no header\r\n\r\n")  # urllib3 logs this, with the whole URL

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)

    def url(self):
        return f"json://nowlab:hunter2@127.0.0.1:{self._server.server_port}/{TOKEN}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05]).start()
        return self

    def __exit__(self, *_):
        self.may_answer.set()
        self._server.shutdown()
        self._server.server_close()
