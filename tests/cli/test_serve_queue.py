"""What becomes of jobs when things go wrong, and when they grow old."""

import http.client
import json
import os
import random
import shutil
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
from checkpoints import DATA
from features import INPUTS
from program import BAD_INPUT, CPU, with_faulty_backend
from serving import ENDLESS, JOBS, SMALL, Server, encoded, until

SLOW = SMALL | {"steps": 150}


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_500_jobs_outlast_three_kills_and_a_crash(tmp_path, tandem):
    choose = random.Random(1).choice
    requests = [
        SMALL | {"seed": seed, "sampler": choose(["euler", "euler-a", "dpm++2m"]), "guidance": choose([0, 5])}
        for seed in range(500)
    ]
    ids = {}

    def client(number):
        for seed in range(number, len(requests), 32):
            headers = {"Idempotency-Key": str(seed), "X-Client-Id": str(number)}
            while seed not in ids and not failed.is_set():
                with suppress(OSError, http.client.HTTPException):
                    job = server.post(JOBS + "?wait=100", requests[seed], headers)
                    ids[seed] = job["id"]
                failed.wait(0.02)

    failed = threading.Event()
    with Server(tmp_path) as server, ThreadPoolExecutor(32) as pool:
        # It comes back at the same address, as a real server would.
        server.command[server.command.index("--port=0")] = "--port=" + server.url.rpartition(":")[2]
        clients = pool.map(client, range(32))
        try:
            for done in (40, 80, 120):
                until(lambda done=done: len(ids) >= done)
                server.process.kill()
                server.process.wait()
                server.start()
            until(lambda: len(ids) >= 160)
            server.signal_engine(signal.SIGSEGV)
            until(lambda: len(ids) >= 260)
            early = [resident_bytes(pid) for pid in (server.process.pid, *server.engines())]
            list(clients)
        finally:
            failed.set()
        late = [resident_bytes(pid) for pid in (server.process.pid, *server.engines())]
        print("resident bytes of the server and the engine:", early, "then", late)
        assert all(after < before * 1.1 + 2**22 for before, after in zip(early, late, strict=True))

        pictures = [server.pictures(ids[seed]) for seed in range(len(requests))]
        assert len(list(server.data.glob("images/*/*.png"))) == len(list(server.data.glob("images/*"))) == 500
        assert server.get(JOBS + "?status=queued,running,failed")["jobs"] == []

    (tandem.folder / "all.jsonl").write_text("\n".join(json.dumps(request) for request in requests))
    alone = tandem.generate("--prompts=all.jsonl", "--model=miniature", CPU.single).pictures
    for (picture,), expected in zip(pictures, alone, strict=True):
        CPU.assert_plans_agree(picture, expected)


def test_waiting_jobs_keep_their_seeds_and_photos_through_a_kill(tmp_path):
    request = SMALL | {"seed": None, "image": encoded(INPUTS / "photo.png")}
    with Server(tmp_path) as server:
        server.signal_engine(signal.SIGSTOP)
        job = server.post(JOBS, request)
    with Server(tmp_path) as server:
        (picture,) = server.pictures(job["id"])
        assert (picture == server.draw(request | {"seed": job["request"]["seed"]})).all()


def test_a_job_is_never_drawn_with_another_model(tmp_path):
    with Server(tmp_path) as server:
        server.signal_engine(signal.SIGSTOP)
        id = server.submit(SMALL)
    with Server(tmp_path, f"--model={DATA / 'second'}") as server:
        assert server.ended(id)["error"]["code"] == "unknown_model"
        assert server.get("/api/v1/models")["checkpoints"] == ["second"]


def test_the_engine_does_not_outlive_the_server(tmp_path):
    with Server(tmp_path) as server:
        server.running(server.submit(ENDLESS))
        stat = Path(f"/proc/{server.engines()[0]}/stat")
        server.process.kill()

        def is_gone():
            with suppress(OSError):
                return ") Z " in stat.read_text()
            return True

        assert until(is_gone)


def test_sigterm_finishes_what_is_in_hand_and_keeps_the_rest(tmp_path):
    with Server(tmp_path, "--devices=cpu") as server:
        first = server.submit(SLOW)
        rest = server.submit(SLOW | {"count": 4})
        server.running(first)
        os.killpg(server.process.pid, signal.SIGTERM)
        assert server.process.wait() == 0
    assert f"Job {first} done" in server.log.read_text()
    assert f"Job {rest}" not in server.log.read_text()
    with Server(tmp_path) as server:
        assert len(server.pictures(rest)) == 4


def test_a_job_that_crashes_the_engine_fails_alone(tmp_path):
    with Server(tmp_path, "--mode=replicate") as server, server.events() as events:
        poison = server.submit(ENDLESS | {"count": 1})
        others = [server.submit(SLOW) for _ in range(3)]
        for name, value in events:
            if name == "progress" and (value["id"], value["done"]) == (poison, 0):
                server.signal_engine(signal.SIGKILL)
            if name == "job" and (value["id"], value["status"]) == (poison, "failed"):
                break
        assert server.job(poison)["error"]["code"] == "engine_crashed"
        assert [server.ended(id)["status"] for id in others] == ["done"] * 3
        assert b"tandem_engine_restarts_total 3" in server.ok("GET", "/metrics").body


def test_a_hung_engine_is_replaced(tmp_path):
    with Server(tmp_path, "--watchdog=3s") as server:
        id = server.running(server.submit(SLOW))
        server.signal_engine(signal.SIGSTOP)
        assert len(server.pictures(id)) == 1
        assert "it stopped answering" in server.log.read_text()


def test_a_device_that_fails_its_probe_is_left_out(tmp_path):
    def available():
        return [device["available"] for device in server.get("/api/v1/devices")["devices"]]

    with Server(tmp_path, "--mode=shard", **with_faulty_backend(tmp_path, "cpu", "faulty")) as server:
        id = server.running(server.submit(SLOW))
        (tmp_path / "0").touch()
        server.signal_engine(signal.SIGKILL)
        assert server.ended(id)["images"][0]["devices"] == [1]
        assert available() == [False, True]

        (tmp_path / "1").touch()
        server.signal_engine(signal.SIGKILL)
        until(lambda: server.call("GET", "/healthz").json["state"] == "failed")
        id = server.submit(SMALL)
        (tmp_path / "0").unlink()
        assert server.ended(id)["images"][0]["devices"] == [0]


@pytest.mark.parametrize("as_one_job", [True, False])
def test_a_hundred_images_do_not_starve_one(tmp_path, as_one_job):
    with Server(tmp_path) as server:
        with server.paused():
            many = [server.submit(SMALL | {"count": 100})] if as_one_job else [server.submit(SMALL) for _ in range(100)]
            one = server.submit(SMALL, None if as_one_job else {"X-Client-Id": "another"})
        for id in many:
            server.ended(id)
        made = sorted(server.data.glob("images/*/*.png"), key=lambda path: path.stat().st_mtime_ns)
        assert [path.parent.name for path in made].index(one) < 8


def test_a_full_disk_fails_the_job_and_not_the_server(tmp_path):
    with Server(tmp_path) as server:
        with server.paused():
            id = server.submit(SMALL)
            (server.data / "images" / id).mkdir()
            (server.data / "images" / id / "0.png").symlink_to("/dev/full")
        error = server.ended(id)["error"]
        assert error["code"] == "storage_failed"
        assert "No space left" in error["message"]
        assert server.draw(SMALL).shape == (64, 64, 3)


def test_an_idle_engine_gives_its_memory_back(tmp_path):
    with Server(tmp_path, "--idle-unload=0.3s") as server:
        before = server.draw(SMALL)
        until(lambda: server.get("/api/v1/devices")["state"] == "unloaded")
        assert server.engines() == []
        assert server.call("GET", "/healthz").status == 200
        assert (server.draw(SMALL) == before).all()


def test_a_data_dir_through_a_link_and_its_parent_is_where_the_system_says(tmp_path):
    (tmp_path / "disk/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "disk/inner")
    with Server(tmp_path, f"--data-dir={tmp_path}/link/../data"):
        assert (tmp_path / "disk/data/queue.sqlite").exists()


def test_retention(tmp_path):
    with Server(tmp_path, "--retention=1s") as server:
        job = server.post(JOBS + "?wait=100", SMALL)
        assert job["status"] == "done"
        until(lambda: server.call("GET", f"{JOBS}/{job['id']}").status == 404)
        until(lambda: not any((server.data / "images").iterdir()))


def test_the_oldest_jobs_make_room_but_the_newest_stays(tmp_path):
    with Server(tmp_path, "--max-storage=1KiB") as server:
        ids = [server.post(JOBS + "?wait=100", SMALL)["id"] for _ in range(3)]
        until(lambda: [job["id"] for job in server.get(JOBS)["jobs"]] == ids[-1:])
        until(lambda: [path.name for path in (server.data / "images").iterdir()] == ids[-1:])


def test_a_folder_of_version_1_opens_whole(tmp_path):
    data = shutil.copytree(DATA / "data-dir-1", tmp_path / "data")
    with closing(sqlite3.connect(data / "queue.sqlite")) as database:
        database.executescript((data / "queue.sql").read_text())
    (stored,) = data.glob("images/*/0.png")
    with Server(tmp_path) as server:
        waiting, failed, done = server.get(JOBS)["jobs"]
        assert server.ok("GET", done["images"][0]["url"]).body == stored.read_bytes()
        assert server.submit(SMALL, {"Idempotency-Key": "first"}) == done["id"]
        assert failed["error"]["code"] == "invalid_request"
        assert [image["seed"] for image in server.ended(waiting["id"])["images"]] == [7, 8]


def test_jobs_that_version_1_queued_keep_their_meaning(tmp_path, features):
    data = shutil.copytree(DATA / "data-dir-1", tmp_path / "data")
    case, masked, worded = features["inpaint"].but(no_overlay=None), "1" * 32, "2" * 32
    (data / "uploads" / masked).mkdir()
    for index, field in enumerate(("image", "mask")):
        shutil.copyfile(case.options[field], data / "uploads" / masked / str(index))
    requests = {
        masked: case.options | {"prompt": case.prompt, "image": "image", "mask": "mask"},
        worded: SMALL | {"prompt": "a {red|blue} __shape__"},
    }
    with closing(sqlite3.connect(data / "queue.sqlite")) as database, database:
        database.executescript((data / "queue.sql").read_text())
        for id, request in requests.items():
            database.execute(
                "INSERT INTO jobs (id, client, digest, status, turn, created, format, quality, request) "
                "VALUES (?, 'a', '', 'queued', 9, 1798216307, 'png', 90, ?)",
                (id, json.dumps(request | {"model": "miniature", "count": 1})),
            )
            database.execute("INSERT INTO pending (job, position) VALUES (?, 0)", (id,))
    with Server(tmp_path) as server:
        case.assert_drawn(*server.pictures(masked), CPU)
        CPU.assert_plans_agree(*server.pictures(worded), server.draw(requests[worded] | {"literal": True}))


def test_a_folder_has_one_server_and_a_later_schema_is_left_alone(tmp_path, tandem):
    def refusal(*options):
        return tandem.run("serve", "--model=miniature", *options, status=BAD_INPUT).stderr

    with Server(tmp_path) as server:
        assert "another server is using it" in refusal("--port=0", f"--data-dir={server.data}")
        assert "Address already in use" in refusal("--port=" + server.url.rpartition(":")[2], "--data-dir=other")
    with closing(sqlite3.connect(server.data / "queue.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    before = (server.data / "queue.sqlite").read_bytes()
    assert "version 99" in refusal("--port=0", f"--data-dir={server.data}")
    assert (server.data / "queue.sqlite").read_bytes() == before
