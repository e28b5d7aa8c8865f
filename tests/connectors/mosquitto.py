"""A real Mosquitto broker on loopback, and a client that listens to all it says."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import threading

from paho.mqtt import client as paho

from tests.connectors.running import soon
from tests.support.programs import require
from tests.support.server import free_port

PASSWORD = "battery staple"


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    require(found, "install the Mosquitto broker")
    return found


class Mosquitto:
    """`port` is open to all. `tls_port` wants TLS and a password."""

    def __init__(self, folder, certificates):
        self.port, self.tls_port = free_port(), free_port()
        self._folder = folder
        users = folder / "users"
        subprocess.run(
            [program("mosquitto_passwd"), "-c", "-b", users, "nowlab", PASSWORD], check=True
        )
        lines = [
            f"user {getpass.getuser()}",
            "per_listener_settings true",
            "persistence true",
            f"persistence_location {folder}/",
            "set_tcp_nodelay true",
            f"listener {self.port} 127.0.0.1",
            "allow_anonymous true",
            f"listener {self.tls_port} 127.0.0.1",
            f"password_file {users}",
            f"certfile {certificates}/server.pem",
            f"keyfile {certificates}/server-key.pem",
        ]
        (folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with (self._folder / "mosquitto.log").open("a") as log:
            command = [program("mosquitto"), "-c", self._folder / "mosquitto.conf"]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        soon(self._listens)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def _listens(self):
        assert self._process.poll() is None, (self._folder / "mosquitto.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.tls_port)) == 0


class Peer:
    def __init__(self, broker, topic="nowlab/#"):
        self._topic = topic
        self._heard = []
        self._port = broker.port
        self._client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self._client.on_message = lambda _client, _data, message: self._heard.append(message)

    def __enter__(self):
        subscribed = threading.Event()
        self._client.on_connect = lambda client, *_: client.subscribe(self._topic, 1)
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.connect("127.0.0.1", self._port)
        self._client.loop_start()
        assert subscribed.wait(45)
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()

    def send(self, topic, body, retain=False):
        payload = body if isinstance(body, bytes) else json.dumps(body)
        self._client.publish(topic, payload, 1, retain).wait_for_publish(45)

    def heard(self, leaf):
        return [json.loads(one.payload) for one in self._heard if one.topic == f"nowlab/{leaf}"]

    def received(self):
        return list(self._heard)

    def await_state(self, state):
        soon(lambda: [status["state"] for status in self.heard("status")[-1:]] == [state])
