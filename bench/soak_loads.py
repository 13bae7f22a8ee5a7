"""What soak.py does to a server: legal calls that are costly, and clients that stall."""

import base64
import functools
import http.client
import json
import random
import select
import socket
import struct
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

JOBS = "/api/v1/jobs"
MIB = 2**20
TINY = {"size": "64x64", "steps": 1}


@dataclass(frozen=True)
class Client:
    port: int
    key: str = ""

    def call(self, method: str, path: str, body: Any = None) -> tuple[int, bytes, int]:
        """The status, the start of the reply, and its size."""
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, content, {"Authorization": f"Bearer {self.key}"})
            response = connection.getresponse()
            start = response.read(16 * MIB)
            return response.status, start, len(start) + sum(map(len, iter(lambda: response.read(MIB), b"")))

    def expect(self, status: int, method: str, path: str, body: Any = None) -> bytes:
        got, start, _ = self.call(method, path, body)
        assert got == status, (path, got, start[:300])
        return start

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port))

    def ask(self, path: str) -> socket.socket:
        connection = self.connect()
        connection.sendall(f"GET {path} HTTP/1.1\r\nAuthorization: Bearer {self.key}\r\n\r\n".encode())
        return connection


@functools.cache
def png(width: int, height: int, kind: str) -> bytes:
    """Of "noise", which does not compress, or "flat", or a mask with a white "spot"."""

    def chunk(name: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    noise, stream, pixels = random.Random(0), zlib.compressobj(), b""
    for y in range(height):
        white = 3 * width // 8 if kind == "spot" and y < height // 8 else 0
        row = noise.randbytes(3 * width) if kind == "noise" else b"\xff" * white + bytes(3 * width - white)
        pixels += stream.compress(b"\0" + row)
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels + stream.flush()) + chunk(b"IEND", b"")


def encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()


def check_pictures(client: Client, side: int) -> None:
    """Three are within a job's limit. The last is cut short, so that the server decodes all and the engine none."""
    whole = png(side, side, "flat")
    references = [{"image": encoded(each)} for each in (whole, whole, whole[:-20])]
    assert b"ends too soon" in client.expect(400, "POST", JOBS, {"prompt": "a", "reference": references})


def huge_pictures(client: Client) -> None:
    picture = encoded(png(8192, 8192, "flat"))
    client.expect(
        413, "POST", JOBS, {"prompt": "a", "image": picture, "mask": picture, "reference": [{"image": picture}] * 8}
    )
    check_pictures(client, 8192)


def inpaint(client: Client, images: int, width: int = 2000, height: int = 1500) -> None:
    photo = png(width, height, "noise")
    body = {"init_images": [encoded(photo)], "mask": encoded(png(width, height, "spot")), "batch_size": images}
    body |= {"prompt": "a", "width": 64, "height": 64, "steps": 1, "inpainting_fill": 1}
    status, start, size = client.call("POST", "/sdapi/v1/img2img", body)
    assert status == 200, start[:300]
    assert size > images * len(photo)


def nested_json(client: Client, values: int) -> None:
    nest = b'{"":' * 60 + b"0" + b"}" * 60
    client.expect(413, "POST", "/sdapi/v1/txt2img", b'{"x":[' + b",".join([nest] * (values // 61)) + b"]}")


def long_prompts(client: Client, images: int) -> None:
    """Its events are read meanwhile, as the studio would."""

    def follow() -> None:
        with suppress(ConnectionResetError):
            while events.recv(MIB):
                pass

    words = "international " * 1170
    with client.ask("/api/v1/events") as events:
        reader = threading.Thread(target=follow, daemon=True)
        reader.start()
        request = TINY | {"prompt": words, "negative": words, "count": images}
        assert len(json.loads(client.expect(200, "POST", JOBS + "?wait=3600", request))["images"]) == images
        events.shutdown(socket.SHUT_RDWR)
        reader.join()


def never_read(client: Client, clients: int, seconds: float) -> None:
    with ExitStack() as connections:
        for _ in range(clients):
            connections.enter_context(client.ask(JOBS))
        time.sleep(seconds)


@contextmanager
def dripping(client: Client, connections: int) -> Iterator[list[float]]:
    """Each sends a byte of a request every 23 s, and comes back when it is closed. Gives how long each lasted."""
    lives: list[float] = []
    done = threading.Event()

    def drip() -> None:
        opened: dict[int, tuple[socket.socket, float, float]] = {}
        poll = select.poll()
        while not done.wait(0.5):
            for number, _ in poll.poll(0):
                poll.unregister(number)
                connection, start, _ = opened.pop(number)
                connection.close()
                lives.append(time.monotonic() - start)
            while len(opened) < connections:
                connection = client.connect()
                opened[connection.fileno()] = connection, time.monotonic(), -23
                poll.register(connection, select.POLLIN)
            for number, (connection, start, sent) in opened.items():
                if time.monotonic() - sent >= 23:
                    with suppress(OSError):
                        connection.send(b"G")
                    opened[number] = connection, start, time.monotonic()
        for connection, _, _ in opened.values():
            connection.close()

    thread = threading.Thread(target=drip, daemon=True)
    thread.start()
    try:
        yield lives
    finally:
        done.set()
        thread.join()
