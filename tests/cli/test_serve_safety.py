"""Who may call the server, and the limits on what they send."""

import base64
import json
import struct
import zlib
from contextlib import ExitStack

import pytest
from checkpoints import DATA
from features import INPUTS
from program import BAD_INPUT
from serving import JOBS, SMALL, Server, png_of, until


def basic(password):
    return {"Authorization": "Basic " + base64.b64encode(b"anyone:" + password.encode()).decode()}


def huge_png():
    """Only its header is huge."""
    content = bytearray(png_of([[0]]))
    content[16:24] = struct.pack(">II", 30000, 30000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return base64.b64encode(content).decode()


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--host=0.0.0.0", "--api-key"),
        ("--allow-origin=*", "such as https://"),
        ("--allow-origin=https://app.example/page", "without a path"),
        ("--retention=soon", "such as 90s"),
        ("--mode=fast", "replicate"),
        ("--model=./absent", "absent"),
        ("--devices=7", "--devices"),
    ],
)
def test_bad_options_stop_it(tandem, option, words):
    model = [] if option.startswith("--model=") else ["--model=miniature"]
    assert words in tandem.run("serve", "--port=0", "--data-dir=data", *model, option, status=BAD_INPUT).stderr


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    ],
)
def test_other_sites_cannot_drive_it(server, headers):
    before = server.get(JOBS)
    assert server.call("POST", JOBS, SMALL, headers).error[:2] == (403, "forbidden")
    assert server.get(JOBS) == before


@pytest.mark.parametrize("host", ["localhost:7860", "[::1]:7860", "LOCALHOST", "host.docker.internal:7860"])
def test_its_own_pages_can(server, host):
    assert server.call("GET", JOBS, headers={"Host": host, "Origin": f"http://{host}"}).status == 200


@pytest.mark.parametrize("key", [[], ["--api-key=k"]])
def test_named_sites_may_call(tmp_path, key):
    with Server(
        tmp_path, "--allow-origin=HTTPS://App.example:443/", "--allow-origin=http://localhost:3000", *key
    ) as server:
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-own"}
        for origin in ("https://app.example", "http://localhost:3000"):
            page = {"Origin": origin, "Sec-Fetch-Site": "cross-site"}
            preflight = server.call("OPTIONS", JOBS, headers=page | asking)
            assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "authorization,x-own")
            replies = [server.with_key("k").call("POST", JOBS, body, page) for body in (SMALL, {})]
            assert [reply.status for reply in replies] == [202, 400]
            assert [reply.headers["Access-Control-Allow-Origin"] for reply in (preflight, *replies)] == [origin] * 3
            assert server.call("GET", JOBS, headers=page).status == (401 if key else 200)
        for origin in ("http://app.example", "https://app.example.evil.example", "http://localhost:3001", "null"):
            reply = server.call("OPTIONS", JOBS, headers={"Origin": origin} | asking)
            assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (401 if key else 403, None)


def test_a_key_guards_everything_but_the_studios_files(tmp_path):
    with Server(tmp_path, environment={"TANDEM_API_KEY": "se:cret"}) as server:
        bearer = {"Authorization": "Bearer se:cret"}
        for path in (JOBS, "/api/v1/events", "/metrics", "/sdapi/v1/options", "/v1/models", JOBS + "?token="):
            for headers in (None, {"Authorization": "Bearer se"}, {"Authorization": "Bearer"}, basic("")):
                assert server.call("GET", path, headers=headers).status == 401
        for headers in (bearer, basic("se:cret")):
            assert server.call("GET", JOBS, headers=headers | {"Host": "gpu-box"}).status == 200
        assert server.call("GET", JOBS, headers=basic("se:cret") | {"Origin": "http://other.example"}).status == 403
        assert server.call("GET", "/openapi.json").status == 200

        request = {"prompt": "a", "size": "64x64", "steps": 1, "n": 2}
        url = server.post("/v1/images/generations", request, bearer)["data"][0]["url"].removeprefix(server.url)
        assert server.call("GET", url).status == 200
        assert server.call("GET", url.replace("/0?", "/1?")).status == 401


@pytest.mark.parametrize(
    "fields",
    [
        {"model": str(DATA / "second")},
        {"model": "stabilityai/sdxl-turbo"},
        {"lora": str(DATA / "loras/kohya.safetensors")},
        {"lora": "../loras/ink"},
        {"prompt": f"<lora:{DATA}/loras/kohya.safetensors>"},
        {"vae": "/"},
    ],
)
def test_models_are_named_only_as_listed(server, fields):
    assert server.call("POST", JOBS, SMALL | fields).error[:2] == (400, "unknown_model")


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (SMALL | {"image": str(INPUTS / "photo.png")}, 400, "reads no path"),
        (SMALL | {"image": "bm8gcGljdHVyZQ"}, 400, "image"),
        (SMALL | {"image": huge_png()}, 400, "30000x30000"),
        (SMALL | {"count": 257}, 400, "at most 256"),
        (SMALL | {"promt": "a"}, 400, "did you mean"),
        (SMALL | {"format": "gif"}, 400, "png, jpeg, webp"),
        ({"seed": 1}, 400, "no prompt"),
        (b"[" * 100, 400, "64 deep"),
        (b"\xff", 400, "not valid JSON"),
        (json.dumps({"lora": [0] * 200_000}).encode(), 413, "100000 values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(server, body, status, words):
    got, _, message = server.call("POST", JOBS, body).error
    assert got == status
    assert words in message


def test_a_huge_body_is_refused_before_it_is_sent(server):
    assert server.call("POST", JOBS, b"", {"Content-Length": str(2**30)}).error[:2] == (413, "too_large")


def test_wrong_routes(server):
    assert server.call("GET", f"{JOBS}/..%2F..%2Flock").error[:2] == (404, "not_found")
    reply = server.call("PATCH", JOBS, b"{}")
    assert (reply.status, reply.headers["Allow"]) == (405, "POST, GET")


def test_the_queue_has_a_limit_and_keeps_room_for_newcomers(tmp_path):
    with Server(tmp_path, "--max-queue=10") as server:
        assert server.call("POST", JOBS, SMALL | {"count": 11}).error[:2] == (400, "invalid_request")
        with server.paused():
            id = server.submit(SMALL | {"count": 9})
            assert server.call("POST", JOBS, SMALL).error[:2] == (429, "queue_full")
            assert [server.call("POST", JOBS, SMALL, {"X-Client-Id": name}).status for name in "ab"] == [202, 429]
        server.ended(id)
        assert server.call("POST", JOBS, SMALL).status == 202


def test_streams_have_a_limit_and_leave_room_for_the_rest(server):
    with ExitStack() as streams:
        for _ in range(128):
            streams.enter_context(server.events())
        assert server.call("GET", "/api/v1/events").error[:2] == (429, "too_many_connections")
        assert server.draw(SMALL).shape == (64, 64, 3)
    until(lambda: server.call("HEAD", "/api/v1/events").status == 200)
