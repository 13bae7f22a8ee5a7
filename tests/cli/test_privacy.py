"""Nothing reaches another client, another user of the machine, or whoever finds an old link."""

import hmac
import json
import shutil
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from checkpoints import DATA, MINIATURE, UNET
from features import INPUTS
from serving import JOBS, SMALL, Server, encoded, until

SD = "/sdapi/v1/"
SECRET = "zqxjv unmistakable"
BODY = {"prompt": SECRET, "width": 64, "height": 64, "steps": 2}


def files_with_the_secret(server):
    return [path.name for path in server.data.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_an_unsaved_job_is_gone_once_answered(tmp_path):
    with Server(tmp_path) as server:
        assert len(server.post(SD + "txt2img", BODY)["images"]) == 1
        assert server.get(JOBS)["jobs"] == files_with_the_secret(server) == []


def test_another_client_neither_sees_nor_stops_it(tmp_path):
    mine, theirs = {"User-Agent": "mine"}, {"User-Agent": "theirs"}
    with ThreadPoolExecutor() as pool, Server(tmp_path) as server, server.events() as events:
        reply = pool.submit(server.post, SD + "txt2img", BODY | {"width": 256, "height": 256, "steps": 1000}, mine)
        until(lambda: server.ok("GET", SD + "progress", headers=mine).json["current_image"])
        assert server.ok("GET", SD + "progress", headers=theirs).json["current_image"] is None
        server.post(SD + "interrupt", headers=theirs)
        (job,) = server.get(JOBS)["jobs"]
        assert job["status"] == "running"
        server.post(SD + "interrupt", headers=mine)
        assert reply.result()["images"] == []
        seen = [job]
        for name, event in events:
            seen.append(event)
            if name == "deleted":
                break
    assert SECRET not in json.dumps(seen)
    assert not any("preview" in event for event in seen)


def test_a_deleted_job_is_erased(tmp_path):
    with Server(tmp_path) as server:
        id = server.ended(server.submit(SMALL | {"prompt": SECRET}))["id"]
        assert files_with_the_secret(server)
        assert server.call("DELETE", f"{JOBS}/{id}").status in (200, 204)
        assert files_with_the_secret(server) == []


def test_the_data_folder_is_its_owners_alone(tmp_path):
    with Server(tmp_path) as server:
        server.draw(SMALL)
        with server.paused():
            server.submit(SMALL | {"image": encoded(INPUTS / "photo.png")})
            paths = [server.data, *server.data.rglob("*")]
            assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_no_command_line_has_the_key(tmp_path):
    with Server(tmp_path, "--api-key=hunter2") as server:
        for process in [server.process.pid, *server.engines()]:
            assert b"hunter2" not in Path(f"/proc/{process}/cmdline").read_bytes()
        assert server.call("GET", JOBS, headers={"Authorization": "Bearer hunter2"}).status == 200


def test_a_signed_link_lasts_an_hour(tmp_path):
    with Server(tmp_path, "--api-key=k") as server:
        before = int(time.time())
        link = urlsplit(server.post("/v1/images/generations", SMALL, {"Authorization": "Bearer k"})["data"][0]["url"])
        expiry = int(parse_qs(link.query)["expires"][0])
        assert before + 3600 <= expiry <= time.time() + 3600

        def status_if_it_expired_at(moment):
            signed = f"{link.path}?expires={moment}"
            return server.call("GET", f"{signed}&token={hmac.new(b'k', signed.encode(), 'sha256').hexdigest()}").status

        assert [status_if_it_expired_at(moment) for moment in (expiry, before - 1)] == [200, 401]
        assert server.call("GET", f"{link.path}?{link.query.replace(str(expiry), str(expiry + 1))}").status == 401


def test_no_message_names_the_servers_folders(tmp_path):
    models = tmp_path / "private-place"
    shutil.copytree(MINIATURE, models / "checkpoints/cut", copy_function=shutil.copyfile)
    (models / "checkpoints/cut" / UNET).write_bytes(b"")
    (models / "loras").mkdir()
    (models / "loras/torn.safetensors").write_bytes((DATA / "loras/kohya.safetensors").read_bytes()[:-9])
    with Server(tmp_path, f"--models-dir={models}") as server:
        for field, name in [("model", "cut"), ("lora", "torn")]:
            messages = [
                server.ended(server.submit(SMALL | {field: name}))["error"]["message"],
                server.call("POST", "/api/v1/plan", SMALL | {field: name}).error[2],
                json.dumps(server.get("/api/v1/models")),
            ]
            assert all(name in message and "private-place" not in message for message in messages), messages
