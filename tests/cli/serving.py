"""Runs `tandem serve` on loopback, and calls it as a client would."""

import base64
import copy
import http.client
import io
import json
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import family_files
import numpy as np
from checkpoints import DATA
from PIL import Image
from program import BINARY, environment_in

# Ends a wait that would never end. No test comes near it.
HUNG_SECONDS = 120
SMALL = {"prompt": "a red circle on a blue background", "size": "64x64", "steps": 2, "seed": 7}
# Never left to finish.
ENDLESS = SMALL | {"size": "256x256", "steps": 1000, "count": 4}
JOBS = "/api/v1/jobs"
PICTURES = {"image", "mask", "control-image", "ip-image", "face", "pose", "reference"}


def until(condition):
    """The first true result."""
    deadline = time.monotonic() + HUNG_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def encoded(path):
    return base64.b64encode(Path(path).read_bytes()).decode()


def pixels(content):
    """Of a file's bytes, or of their base64."""
    with Image.open(io.BytesIO(base64.b64decode(content) if isinstance(content, str) else content)) as image:
        return np.asarray(image.convert("RGB")).astype(np.int32)


def png_of(array):
    content = io.BytesIO()
    Image.fromarray(np.asarray(array, np.uint8)).save(content, "PNG")
    return content.getvalue()


def request_for(case, **names):
    """With its pictures as base64, and its adapters by these names."""

    def sent(name, value):
        if isinstance(value, list):
            return [sent(name, each) for each in value]
        return encoded(value) if name in PICTURES else value

    return {"prompt": case.prompt} | {name: sent(name, value) for name, value in case.options.items()} | names


def form(*parts):
    """The arguments of `call` for a multipart body."""
    body = b""
    for name, content in parts:
        body += f'--cut\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode()
        body += (content if isinstance(content, bytes) else str(content).encode()) + b"\r\n"
    return {"body": body + b"--cut--\r\n", "headers": {"Content-Type": "multipart/form-data; boundary=cut"}}


def lay_out_models(root, adapters):
    for name, target in {
        "checkpoints/second": DATA / "second",
        "loras/ink.safetensors": DATA / "loras/kohya.safetensors",
        "controlnet/lines": adapters / "controlnet",
        "ipadapter/likeness.safetensors": adapters / "ip/plain.safetensors",
        "clip_vision/vit": adapters / "ip/image_encoder",
        "instantid/faces": adapters / "instantid",
    }.items():
        (root / "models" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "models" / name).symlink_to(target)
    return root


def lay_out_families(root):
    """FLUX.1 in split files, klein as a folder, and Z-Image in one file that says its type and in one that does not."""
    flux, z_image = DATA / "families/flux-dev", DATA / "families/z-image-turbo"
    family_files.write_split(flux, root, "dev")
    for folder in ("checkpoints", "loras"):
        (root / folder).mkdir()
    (root / "checkpoints/klein").symlink_to(DATA / "families/klein")
    for name in ("z_image_turbo", "finetune"):
        family_files.write_all_in_one(z_image, root / f"checkpoints/{name}.safetensors")
    family_files.write_kohya_lora(flux, root / "loras/style.safetensors")
    (root / "loras/ink.safetensors").symlink_to(DATA / "loras/kohya.safetensors")
    return root


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        """The status, the code and the message."""
        return self.status, self.json["error"]["code"], self.json["error"]["message"]


def stored(data, statement, *values):
    """Runs SQL on a data folder's database."""
    with closing(sqlite3.connect(data / "queue.sqlite")) as database, database:
        return database.execute(statement, values).fetchall()


class Daemon:
    """A command that keeps an engine at work. It has the miniature and two CPU slices, unless the options differ."""

    def __init__(self, folder, verb, options, usual, binary=BINARY, environment=None):
        self.log = Path(folder) / f"{verb}.log"
        options = [str(option) for option in options]
        given = {option.partition("=")[0] for option in options}
        usual = {"--model": "miniature"} | usual | ({} if "--devices" in given else {"--slices": "cpu:2"})
        self.command = [binary, verb, *options, *(f"{k}={v}" for k, v in usual.items() if k not in given)]
        self.environment = environment_in(Path(folder)) | (environment or {})

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()
        print(self.log.read_text())

    def start(self, stdout=None):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, stdout=stdout, stderr=log, text=True, start_new_session=True
            )

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def engines(self):
        """The ids of its child processes."""
        found = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, parent = stat.read_text().rpartition(")")[2].split()[:2]
                found += [int(stat.parent.name)] if int(parent) == self.process.pid and state != "Z" else []
        return found

    def signal_engine(self, number):
        (engine,) = self.engines()
        os.kill(engine, number)

    @contextmanager
    def paused(self):
        """Jobs only queue meanwhile."""
        self.signal_engine(signal.SIGSTOP)
        yield
        self.signal_engine(signal.SIGCONT)


class Server(Daemon):
    def __init__(self, folder, *options, **settings):
        self.data = Path(folder) / "data"
        super().__init__(folder, "serve", options, {"--port": 0, "--data-dir": self.data}, **settings)
        self.headers = {}

    def start(self):
        super().start(subprocess.PIPE)
        with self.process.stdout:
            self.url = self.process.stdout.readline().strip()
        needs_workers = "--devices=none" in self.command
        until(lambda: self.process.poll() is not None or needs_workers or self.call("GET", "/healthz").status == 200)
        assert self.process.poll() is None, self.log.read_text()

    def keys(self, *arguments):
        command = [self.command[0], "keys", *arguments, f"--data-dir={self.data}"]
        return subprocess.check_output(command, env=self.environment, text=True).strip()

    def with_key(self, key):
        """The same server, as called with that key."""
        client = copy.copy(self)
        client.headers = {"Authorization": f"Bearer {key}"}
        return client

    def user(self, name, *options):
        return self.with_key(self.keys("add", name, *options))

    def connect(self):
        return closing(http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=HUNG_SECONDS))

    def call(self, method, path, body=None, headers=None):
        body = body if body is None or isinstance(body, bytes) else json.dumps(body)
        with self.connect() as connection:
            connection.request(method, path, body, self.headers | (headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def ok(self, method, path, body=None, headers=None):
        reply = self.call(method, path, body, headers)
        assert reply.status in (200, 202), reply.body
        return reply

    def get(self, path):
        return self.ok("GET", path).json

    def post(self, path, body=None, headers=None):
        return self.ok("POST", path, body, headers).json

    def submit(self, request, headers=None):
        return self.post(JOBS, request, headers)["id"]

    def job(self, id):
        return self.get(f"{JOBS}/{id}")

    def ended(self, id):
        return until(lambda: (job := self.job(id))["finished"] and job)

    def running(self, id):
        until(lambda: self.job(id)["status"] == "running")
        return id

    def pictures(self, id):
        job = self.ended(id)
        assert job["status"] == "done", job
        return [pixels(self.ok("GET", image["url"]).body) for image in job["images"]]

    def draw(self, request):
        (picture,) = self.pictures(self.submit(request))
        return picture

    @contextmanager
    def events(self):
        """An iterator of names and values."""

        def read(response):
            deadline = time.monotonic() + HUNG_SECONDS
            for line in response:
                assert time.monotonic() < deadline, "the event never came"
                if line.startswith(b"event: "):
                    yield line[7:].strip().decode(), json.loads(response.readline()[6:])

        with self.connect() as connection:
            connection.request("GET", "/api/v1/events", headers=self.headers)
            with connection.getresponse() as response:
                assert response.status == 200
                yield read(response)
