"""Finding stored pictures, downloading several, and deleting one."""

import io
import os
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import pytest
from checkpoints import DATA
from serving import ENDLESS, JOBS, SMALL, Server, until

ZIP = "/api/v1/zip"
GIB = 2**30


def made(server, **fields):
    return server.ended(server.submit(SMALL | fields))


def search(server, text, **query):
    return server.get(f"{JOBS}?{urlencode({'search': text} | query)}")


def seeds_found(server, text):
    return [image["seed"] for job in search(server, text)["jobs"] for image in job["images"]]


def zip_of(server, *images):
    return server.call("POST", ZIP, {"images": [{"job": job["id"], "index": index} for job, index in images]})


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    root = tmp_path_factory.mktemp("gallery")
    (root / "models/loras").mkdir(parents=True)
    (root / "models/loras/ink.safetensors").symlink_to(DATA / "loras/kohya.safetensors")
    with Server(root, "--models-dir", root / "models") as server:
        made(server, prompt="A red Fox in\nthe snow", negative="wolf", seed=100, count=3, guidance=5)
        made(server, prompt="a wolf, red moon, (calm face:1.2)", seed=1000, steps=3, lora=[{"name": "ink"}])
        made(server, prompt="Café STRAßE Лиса 雪の狐 100%_", seed=2**63 - 2, sampler="euler-a", guidance=5.5)
        server.post("/sdapi/v1/txt2img", {"prompt": "a private fox", "width": 64, "height": 64, "steps": 1})
        yield server


@pytest.mark.parametrize(
    ("text", "seeds"),
    [
        ("fox", [100, 101, 102]),
        ("  RED  ", [1000, 100, 101, 102]),
        ("snow red", [100, 101, 102]),
        ('"snow red"', []),
        ('"in the snow', [100, 101, 102]),
        ("wolf", [1000]),
        ("negative:wolf", [100, 101, 102]),
        ("seed", []),
        ("101", [101]),
        ("seed:100", [100]),
        (f"seed:{2**63 - 2}", [2**63 - 2]),
        ("guidance:5 fox", [100, 101, 102]),
        ("guidance:5.5", [2**63 - 2]),
        ("steps:3", [1000]),
        ("lora:in", [1000]),
        ("euler-a", [2**63 - 2]),
        ("face:1.2", [1000]),
        ("CAFE\u0301 strasse лиса の狐", [2**63 - 2]),
        ("%_", [2**63 - 2]),
        ("private", []),
    ],
)
def test_a_search_finds_images_by_prompts_and_settings(gallery, text, seeds):
    assert seeds_found(gallery, text) == seeds


def test_a_search_comes_in_pages_and_has_limits(gallery):
    first = search(gallery, "red", limit=1)
    second = search(gallery, "red", limit=1, before=first["next"])
    assert [len(page["jobs"][0]["images"]) for page in (first, second)] == [1, 3]
    assert second["next"] is None
    assert search(gallery, "red", status="failed")["jobs"] == []
    assert len(search(gallery, " ")["jobs"]) == 3
    assert "at most 2000 bytes" in gallery.call("GET", f"{JOBS}?search={'a' * 2001}").error[2]
    assert "UTF-8" in gallery.call("GET", f"{JOBS}?search=%FF").error[2]


def test_pictures_of_version_1_are_found(tmp_path):
    data = shutil.copytree(DATA / "data-dir-1", tmp_path / "data")
    with closing(sqlite3.connect(data / "queue.sqlite")) as database:
        database.executescript((data / "queue.sql").read_text())
    (stored,) = data.glob("images/*/0.png")
    with Server(tmp_path) as server:
        oldest = search(server, "circle seed:7")["jobs"][-1]
        assert oldest["id"] == stored.parent.name
        with zipfile.ZipFile(io.BytesIO(zip_of(server, (oldest, 0)).body)) as archive:
            assert archive.read("0001-7.png") == stored.read_bytes()


def test_a_zip_has_the_files_as_they_are_stored(tmp_path):
    with Server(tmp_path) as server:
        batch, single = made(server, count=3), made(server, format="webp")
        before = sorted(server.data.rglob("*"))
        wanted = [(batch, 2), (single, 0), (batch, 0)]
        reply = zip_of(server, *wanted)
        assert reply.headers["Content-Type"] == "application/zip"
        with zipfile.ZipFile(io.BytesIO(reply.body)) as archive:
            assert archive.namelist() == ["0001-9.png", "0002-7.webp", "0003-7.png"]
            for name, (job, index) in zip(archive.namelist(), wanted, strict=True):
                assert archive.read(name) == server.ok("GET", job["images"][index]["url"]).body
        assert sorted(server.data.rglob("*")) == before

        assert zip_of(server, (batch, 3)).error[:2] == (404, "not_found")
        assert zip_of(server, ({"id": "0" * 32}, 0)).error[:2] == (404, "not_found")
        for body in ({}, {"images": []}, {"images": [7]}, {"images": [{"job": batch["id"]}]}):
            assert server.call("POST", ZIP, body).error[:2] == (400, "invalid_request")
        assert "at most 1000 images" in zip_of(server, *[(batch, 0)] * 1001).error[2]
        os.truncate(server.data / "images" / batch["id"] / "1.png", GIB + 1)
        assert zip_of(server, (batch, 1), (batch, 1)).error[:2] == (413, "too_large")


def test_a_large_zip_takes_little_memory(tmp_path):
    def peak_kib():
        return int(Path(f"/proc/{server.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])

    with Server(tmp_path) as server:
        job = made(server)
        os.truncate(server.data / "images" / job["id"] / "0.png", 2**20)
        before = peak_kib()
        with zipfile.ZipFile(io.BytesIO(zip_of(server, *[(job, 0)] * 128).body)) as archive:
            assert len(archive.namelist()) == 128
            assert archive.testzip() is None
        assert peak_kib() - before < 32 * 1024


def test_one_picture_of_a_batch_is_deleted_and_the_job_goes_with_the_last(tmp_path):
    with Server(tmp_path) as server:
        job = made(server, count=3, seed=987654320)
        urls = [image["url"] for image in job["images"]]
        with server.events() as events:
            next(events)
            assert server.call("DELETE", urls[1]).status == 204
            left = next(value for name, value in events if name == "job")
        assert left["images"] == [job["images"][0], job["images"][2]]
        assert [server.call(method, urls[1]).status for method in ("GET", "DELETE")] == [404, 404]
        assert seeds_found(server, "circle") == [987654320, 987654322]
        files = sorted((server.data / "images" / job["id"]).iterdir())
        assert [file.name for file in files] == ["0.png", "2.png"]
        assert not any(b"987654321" in file.read_bytes() for file in server.data.glob("queue.sqlite*"))
        with closing(sqlite3.connect(server.data / "queue.sqlite")) as database:
            assert database.execute("SELECT bytes FROM jobs").fetchall() == [(sum(f.stat().st_size for f in files),)]
        assert b'tandem_jobs_total{status="done"} 1\n' in server.ok("GET", "/metrics").body

    with Server(tmp_path) as server:
        assert server.job(job["id"]) == left
        assert [server.call("DELETE", url).status for url in urls[::2]] == [204, 204]
        assert server.get(JOBS)["jobs"] == []
        assert not any((server.data / "images").iterdir())


def test_a_client_that_keeps_its_connection_is_answered_after_a_delete(gallery):
    with gallery.connect() as connection:
        for _ in range(2):
            connection.request("DELETE", f"{JOBS}/{'0' * 32}/images/0")
            with connection.getresponse() as response:
                assert b"not_found" in response.read()


def test_a_picture_of_a_job_that_runs_is_not_deleted(tmp_path):
    with Server(tmp_path) as server:
        id = server.submit(ENDLESS | {"size": "64x64", "steps": 20, "count": 256})
        image = until(lambda: server.job(id)["images"])[0]
        assert "has not ended" in server.call("DELETE", image["url"]).error[2]
        server.post(f"{JOBS}/{id}/cancel")
        assert server.call("DELETE", image["url"]).status == 204
