"""Runs the real valkey-server, with a Tandem server and workers around it."""

import atexit
import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack

from checkpoints import ROOT
from serving import Daemon, Server, until

PASSWORD = "open sesame"
ORDERS = "tandem:2:orders"
# Several engines share the cores, so none may spin while it waits.
SHARING = {"OMP_WAIT_POLICY": "passive"}
RESERVATIONS = ExitStack()
atexit.register(RESERVATIONS.close)


def tool(name):
    found = shutil.which(name, path=f"{ROOT / '.env/bin'}:{os.environ['PATH']}")
    assert found, f"{name} is neither in .env nor on the PATH"
    return found


def free_port():
    """It stays bound without listening: no other test is given it, and a server can still listen there."""
    reservation = RESERVATIONS.enter_context(socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation.getsockname()[1]


class Valkey:
    """It keeps nothing on the disk, so it always starts empty."""

    def __init__(self, folder, *options):
        self.port = free_port()
        self.command = [tool("valkey-server"), "--port", self.port, "--bind", "127.0.0.1", "--dir", folder]
        self.command += ["--save", "", "--logfile", "valkey.log", "--requirepass", PASSWORD, *options]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        self.process = subprocess.Popen(map(str, self.command))
        until(lambda: self.process.poll() is not None or self.call("PING") == "PONG")
        assert self.process.poll() is None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def call(self, *command):
        client = [tool("valkey-cli"), "-p", str(self.port), "--json", *command]
        reply = subprocess.run(client, env={"VALKEYCLI_AUTH": PASSWORD}, capture_output=True, check=False).stdout
        return json.loads(reply) if reply else None


class Cluster(ExitStack):
    def __init__(self, folder, *valkey_options):
        super().__init__()
        self.folder = folder
        self.valkey = self.enter_context(Valkey(folder, *valkey_options))

    def url(self, host="127.0.0.1"):
        return f"valkey://:{PASSWORD.replace(' ', '%20')}@{host}:{self.valkey.port}"

    def serve(self, *options, devices="none", url=None, environment=None):
        options = [f"--queue={url or self.url()}", f"--devices={devices}", *options]
        self.server = self.enter_context(Server(self.folder, *options, environment=SHARING | (environment or {})))
        return self.server

    def join(self, name, *options, url=None, environment=None):
        """Starts a worker, on one CPU device unless it is given slices."""
        (self.folder / name).mkdir(exist_ok=True)
        usual = {"--queue": url or self.url(), "--name": name}
        environment = SHARING | (environment or {})
        worker = Daemon(self.folder / name, "worker", ["--devices=cpu", *options], usual, environment=environment)
        return self.enter_context(worker)

    def workers(self):
        return {worker["name"]: worker["state"] for worker in self.server.get("/api/v1/devices")["workers"]}

    def wait_for(self, *names):
        until(lambda: self.workers() == dict.fromkeys(names, "ready"))

    def drawing(self, id):
        """The workers that are at work on this job."""
        return {device["worker"] for device in self.server.get("/api/v1/devices")["devices"] if device["job"] == id}

    def makers(self, id):
        job = self.server.ended(id)
        assert job["status"] == "done", job
        return [image["worker"] for image in job["images"]]
