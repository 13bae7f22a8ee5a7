"""Legal calls that are costly, and callers that stall. bench/soak.py has them all at once, at full size."""

import base64
import http.client
import io
import re
import resource
import socket
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from PIL import Image
from serving import JOBS, SMALL, Server, pixels, png_of

MIB = 2**20
# JSON writes each of these spaces as six bytes, so that a few images make a job of megabytes.
TEXT = "a" + "\v" * 16000 + "circle"
LONG = SMALL | {"prompt": TEXT, "negative": TEXT, "steps": 1}


def growth_of(server):
    """Gives how far the server's memory has been above what it is now."""

    def status(field):
        return 1024 * int(re.search(field + r":\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])

    before = status("VmRSS")
    return lambda: status("VmHWM") - before


def blank(side):
    content = io.BytesIO()
    Image.new("1", (side, side)).save(content, "PNG")
    return base64.b64encode(content.getvalue()).decode()


def connect(server, request):
    connection = socket.create_connection(("127.0.0.1", urlsplit(server.url).port))
    connection.sendall(request.encode())
    return connection


def test_a_jobs_pictures_have_a_limit_and_are_decoded_one_at_a_time(tmp_path):
    with Server(tmp_path) as server:
        growth, largest = growth_of(server), blank(8192)
        for path, body in {
            JOBS: SMALL | {"reference": [{"image": largest}] * 4},
            "/sdapi/v1/txt2img": {"alwayson_scripts": {"controlnet": {"args": [{"mask": largest}] * 4}}},
        }.items():
            reply = server.call("POST", path, body)
            assert (reply.status, b"201 megapixels together" in reply.body) == (413, True)
        assert growth() < 48 * MIB

        # Each takes 48 MiB, and the last is cut short.
        pictures = [blank(4096)] * 7 + [blank(4096)[:-40]]
        assert (
            "ends too soon"
            in server.call("POST", JOBS, SMALL | {"reference": [{"image": each} for each in pictures]}).error[2]
        )
        assert growth() < 96 * MIB


def test_a_batch_is_sent_from_its_files(tmp_path):
    photo = np.random.default_rng(0).integers(0, 256, (750, 1000, 3))
    mask = np.zeros((750, 1000))
    mask[:99, :99] = 255
    body = {"init_images": [base64.b64encode(png_of(photo)).decode()], "mask": base64.b64encode(png_of(mask)).decode()}
    with Server(tmp_path) as server:
        growth = growth_of(server)
        reply = server.post("/sdapi/v1/img2img", body | {"width": 64, "height": 64, "steps": 1, "batch_size": 24})
        assert len(set(reply["images"])) == 24
        assert (pixels(reply["images"][-1])[200:] == photo[200:]).all()
        assert growth() < sum(map(len, reply["images"])) / 1.5


def test_clients_that_do_not_read_or_do_not_finish_leave_room_for_another_key(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], min(limits[1], 4096)), limits[1]))
    with Server(tmp_path) as server, ExitStack() as connections:
        ann, bob = server.user("ann"), server.user("bob")
        with ann.events() as events:
            id = ann.submit(LONG | {"count": 16})
            last = next(job for name, job in events if name == "job" and job["finished"])
        assert last == ann.job(id)
        assert [image["request"]["prompt"] for image in last["images"]] == [TEXT] * 16

        growth, key = growth_of(server), ann.headers["Authorization"]
        listing = f"GET {JOBS} HTTP/1.1\r\nAuthorization: {key}\r\n\r\n"
        # There is memory for only some of the replies, so this one begins before the others are asked for.
        response = http.client.HTTPResponse(connections.enter_context(connect(server, listing)))
        response.begin()
        for _ in range(99):
            connections.enter_context(connect(server, listing))
        for _ in range(768):
            connections.enter_context(connect(server, "G"))
        assert bob.draw(SMALL).shape == (64, 64, 3)
        assert len(bob.ended(bob.submit(LONG | {"count": 3}))["images"]) == 3
        assert server.call("GET", "/healthz").status == 200
        assert len(response.read()) > 3_000_000
        assert growth() < 250 * MIB


def test_an_option_cannot_be_used_to_store_text(server):
    assert b"at most 4096 bytes" in server.call("POST", "/sdapi/v1/options", {"samples_save": "a" * 5000}).body
