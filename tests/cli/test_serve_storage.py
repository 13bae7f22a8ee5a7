"""Backups, upgrades, and a data folder that is damaged or full."""

import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from checkpoints import DATA
from features import INPUTS
from program import BAD_INPUT, FAILED
from serving import ENDLESS, JOBS, SMALL, Server, encoded, stored, until

EDIT = SMALL | {"image": encoded(INPUTS / "photo.png")}


def test_a_backup_under_load_has_every_job_that_was_acknowledged(tmp_path, tandem):
    acknowledged, stop = [], threading.Event()

    def submit():
        while not stop.is_set():
            batch = [ann.submit(EDIT | {"count": 2}) for _ in range(3)]
            acknowledged.extend(batch)
            ann.ended(batch[0])

    def make_and_delete():
        while not stop.is_set():
            assert bob.call("DELETE", f"{JOBS}/{bob.post(JOBS + '?wait=100', SMALL)['id']}").status == 204

    with Server(tmp_path) as server, ThreadPoolExecutor() as pool:
        ann, bob = server.user("ann"), server.user("bob")
        loads = [pool.submit(submit), pool.submit(make_and_delete)]
        try:
            until(lambda: len(acknowledged) >= 9)
            # Each ends with an error if a file that its database names has gone.
            for number in range(8):
                tandem.run("backup", tmp_path / f"trial-{number}", f"--data-dir={server.data}")
            before = list(acknowledged)
            tandem.run("backup", tmp_path / "copy/data", f"--data-dir={server.data}")
        finally:
            stop.set()
        for load in loads:
            load.result()
        expected = [ann.pictures(id) for id in before]
        until(lambda: not any((server.data / "uploads").iterdir()))

    assert not any(path.stat().st_mode & 0o077 for path in (tmp_path / "copy").glob("data/**/*"))
    with Server(tmp_path / "copy") as restored:
        assert restored.call("GET", JOBS).status == 401
        restored.headers = ann.headers
        for id, pictures in zip(before, expected, strict=True):
            assert all(abs(a - b).max() <= 1 for a, b in zip(restored.pictures(id), pictures, strict=True))


def test_a_backup_leaves_out_unsaved_jobs_replaces_nothing_and_says_what_it_lacks(tmp_path, tandem):
    def backup(folder, status):
        return tandem.run("backup", folder, f"--data-dir={server.data}", status=status).stderr

    with ThreadPoolExecutor() as pool, Server(tmp_path) as server:
        id = server.ended(server.submit(SMALL))["id"]
        pool.submit(
            server.call, "POST", "/sdapi/v1/txt2img", {"prompt": "zqxjv", "width": 256, "height": 256, "steps": 1000}
        )
        until(lambda: len(server.get(JOBS)["jobs"]) == 2)
        backup("first", 0)
    assert stored(tandem.folder / "first", "SELECT id FROM jobs") == [(id,)]
    assert b"zqxjv" not in (tandem.folder / "first/queue.sqlite").read_bytes()
    assert "is not empty" in backup("first", BAD_INPUT)
    assert "within the data folder" in backup(server.data / "images/copy", BAD_INPUT)
    assert "no server has used it" in tandem.run("backup", "second", "--data-dir=absent", status=BAD_INPUT).stderr
    (server.data / "images" / id / "0.png").unlink()
    assert "lacks 1 files" in backup("second", FAILED)
    (tandem.folder / "first/queue.sqlite").rename(tandem.folder / "first/queue.sqlite.partial")
    assert "not finished" in tandem.run("serve", "--model=miniature", "--data-dir=first", status=BAD_INPUT).stderr


def folder_of_version_1(root, more_jobs):
    """The recorded one, with copies of its finished job, and with a deleted job as the last that it numbered."""
    data = shutil.copytree(DATA / "data-dir-1", root / "data")
    (picture,) = data.glob("images/*/0.png")
    with closing(sqlite3.connect(data / "queue.sqlite")) as database, database:
        database.executescript((data / "queue.sql").read_text() + "PRAGMA journal_mode = WAL;")
        columns = "client, digest, status, turn, created, finished, bytes, format, quality, request"
        for id in (f"{number:032x}" for number in range(more_jobs + 1)):
            database.execute(f"INSERT INTO jobs (id, {columns}) SELECT ?, {columns} FROM jobs WHERE number = 1", (id,))
            database.execute("INSERT INTO images SELECT ?, 0, details FROM images WHERE rowid = 1", (id,))
            shutil.copytree(picture.parent, data / "images" / id)
        database.execute("DELETE FROM images WHERE job = ?", (id,))
        database.execute("DELETE FROM jobs WHERE id = ?", (id,))
        shutil.rmtree(data / "images" / id)
    return data


def test_an_upgrade_that_is_killed_halfway_loses_nothing(tmp_path, tandem):
    data = folder_of_version_1(tmp_path, 1000)

    def contents():
        queries = ["id, status, request FROM jobs", "job, position, details FROM images", "* FROM pending"]
        return [stored(data, f"SELECT {query} ORDER BY 1, 2") for query in queries]

    before, size = contents(), (data / "queue.sqlite").stat().st_size
    tandem.run("backup", "old", f"--data-dir={data}")
    assert stored(tandem.folder / "old", "PRAGMA user_version") == [(1,)]

    # The system kills it at the write that takes a file past the limit: in the VACUUM, and then in the migration.
    for share in (0.5, 1.3, 2.0):
        limit = int(share * size)
        killed = subprocess.run(
            Server(tmp_path).command,
            env=tandem.environment,
            capture_output=True,
            timeout=120,
            check=False,
            preexec_fn=lambda limit=limit: (
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
                resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
            ),
        )
        assert (killed.returncode, b"Upgrading" in killed.stderr) == (-signal.SIGXFSZ, True)
        assert stored(data, "PRAGMA user_version") == [(1,)]
        assert contents() == before

    with Server(tmp_path, "--api-key=root") as server:
        root = server.with_key("root")
        (waiting,) = [id for id, status, _ in before[0] if status == "queued"]
        assert len(root.pictures(waiting)) == 2
        listed, cursor = [], ""
        while cursor is not None:
            page = root.get(f"{JOBS}?limit=200&before={cursor}")
            listed, cursor = listed + page["jobs"], page["next"]
        assert sorted(job["id"] for job in listed) == [id for id, _, _ in before[0]]
        assert sum(len(job["images"]) for job in listed) == len(before[1]) + 2
        assert stored(data, "SELECT number FROM jobs WHERE id = ?", root.submit(SMALL)) == [(1005,)]
        assert root.call("DELETE", f"{JOBS}/{waiting}").status == 204
        assert stored(data, "SELECT * FROM images WHERE job = ?", waiting) == []
        assert server.user("ann").get(JOBS)["jobs"] == []


def test_a_damaged_row_does_not_stop_an_upgrade(tmp_path):
    data = folder_of_version_1(tmp_path, 0)
    stored(data, "UPDATE jobs SET request = '{' WHERE status = 'queued'")
    with Server(tmp_path) as server:
        server.draw(SMALL)
        assert [(job["error"] or {}).get("code") for job in server.get(JOBS)["jobs"]] == [
            None,
            "storage_failed",
            "invalid_request",
            None,
        ]


def test_a_damaged_row_fails_its_own_job(tmp_path):
    damage = [
        "request = '{'",
        "request = '[]'",
        "request = json_remove(request, '$.seed')",
        "warnings = 'x'",
        "format = '../x'",
    ]
    damage += ["request = json_set(request, '$.steps', 'many')", "status = 'odd'", "error = '3'"]
    with Server(tmp_path) as server:
        finished = server.ended(server.submit(SMALL | {"count": 2}))["id"]
        server.signal_engine(signal.SIGSTOP)
        *damaged, sound = [server.submit(SMALL) for _ in range(len(damage) + 1)]
    for id, change in zip(damaged, damage, strict=True):
        stored(server.data, f"UPDATE jobs SET {change} WHERE id = ?", id)
    stored(server.data, "UPDATE images SET details = 'x' WHERE job = ? AND position = 0", finished)
    with Server(tmp_path) as server:
        assert len(server.pictures(sound)) == 1
        assert [image["index"] for image in server.job(finished)["images"]] == [1]
        assert len(server.get(JOBS)["jobs"]) == len(damage) + 2
        for id in [*damaged, finished]:
            job = server.ended(id)
            assert (job["status"], job["error"]["code"]) == ("failed", "storage_failed")
            assert server.call("DELETE", f"{JOBS}/{id}").status == 204
        assert server.call("GET", "/healthz").status == 200


@pytest.mark.parametrize("damage", ["overwritten", "deleted"])
def test_a_database_that_is_damaged_while_it_runs_fails_the_health_check(tmp_path, damage):
    with Server(tmp_path) as server:
        server.draw(SMALL)
        # Deleting a job moves the log into the file.
        server.call("DELETE", f"{JOBS}/{server.ended(server.submit(SMALL))['id']}")
        database = server.data / "queue.sqlite"
        if damage == "deleted":
            database.unlink()
        else:
            with database.open("r+b") as file:
                file.seek(4096)
                file.write(b"x" * (database.stat().st_size - 4096))
            assert server.call("GET", JOBS).error[:2] == (507, "storage_failed")
        until(lambda: server.call("GET", "/healthz").status == 503)
        assert server.call("GET", "/healthz").json == {"state": "storage_failed"}
        assert b"tandem_storage_up 0\n" in server.ok("GET", "/metrics").body


def test_on_a_full_disk_a_deletion_changes_nothing_and_health_says_so(tmp_path):
    server = Server(tmp_path)
    # A write past the limit on a file's size then fails, as on a full disk.
    server.command = ["/bin/sh", "-c", 'trap "" XFSZ; exec "$@"', "sh", *server.command]
    with server:
        job = server.ended(server.submit(SMALL | {"count": 2}))
        usual = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
        for path in (job["images"][0]["url"], f"{JOBS}/{job['id']}"):
            assert server.call("DELETE", path).error[:2] == (507, "storage_failed")
        assert server.job(job["id"]) == job
        assert len(server.pictures(job["id"])) == 2
        assert server.call("GET", "/healthz").json == {"state": "storage_failed"}

        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, usual)
        until(lambda: server.call("GET", "/healthz").status == 200)
        assert server.call("DELETE", f"{JOBS}/{job['id']}").status == 204
        assert not any((server.data / "images").iterdir())


@pytest.mark.parametrize("signals", [(signal.SIGTERM, signal.SIGINT), (signal.SIGINT, signal.SIGTERM)])
def test_a_second_signal_of_either_kind_stops_it_at_once(tmp_path, signals):
    with Server(tmp_path) as server:
        server.running(server.submit(ENDLESS))
        os.kill(server.process.pid, signals[0])
        until(lambda: server.call("GET", "/healthz").json["state"] == "stopping")
        os.kill(server.process.pid, signals[1])
        assert server.process.wait(120) == -signals[1]
