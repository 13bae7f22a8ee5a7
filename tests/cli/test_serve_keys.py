"""Named keys: who may do what, and that no key learns of another's work."""

import json
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from checkpoints import ROOT
from features import INPUTS
from program import BAD_INPUT
from serving import ENDLESS, JOBS, SMALL, Server, encoded, form, until

SD = "/sdapi/v1/"
SECRET = "zqxjv unmistakable"
SECRET_SEED = 987654321
A1111 = {"prompt": "a", "width": 64, "height": 64, "steps": 2}


def foreign_paths():
    """A1111's and OpenAI's, as the sources name them. It finds more than there are, and those answer 404."""
    sources = [*(ROOT / "src/server/a1111").glob("*.cpp"), ROOT / "src/server/openai_routes.cpp"]
    words = set(re.findall(r'"([a-z0-9/_-]+)"', "".join(path.read_text() for path in sources)))
    return sorted({word if word.startswith("/") else SD + word for word in words})


def test_a_second_key_finds_nothing_of_the_first_on_any_route(tmp_path, models_dir):
    with ThreadPoolExecutor() as pool, Server(tmp_path, f"--models-dir={models_dir}") as server:
        # The second is an administrator, whom no route turns away.
        ann, bob = server.user("ann"), server.user("bob", "--role=admin")
        heard = []
        is_listening = threading.Event()

        def listen():
            with bob.events() as events:
                for name, value in events:
                    is_listening.set()
                    heard.append((name, value))
                    if name == "job" and value["request"]["prompt"] == "the end":
                        return

        listener = pool.submit(listen)
        assert is_listening.wait(120)
        secret = {"prompt": SECRET, "seed": SECRET_SEED}
        done = ann.ended(ann.submit(SMALL | secret | {"count": 2}, {"Idempotency-Key": "1"}))
        gone = ann.ended(ann.submit(SMALL | secret))["id"]
        assert ann.call("DELETE", f"{JOBS}/{gone}").status == 204
        ann.post(SD + "options", {"sd_model_checkpoint": "second", "jpeg_quality": 37})
        endless = A1111 | secret | {"width": 128, "height": 128, "steps": 1000, "n_iter": 200, "save_images": True}
        blocking = pool.submit(
            ann.call, "POST", SD + "txt2img", endless | {"override_settings": {"sd_model_checkpoint": "miniature"}}
        )
        until(lambda: ann.get(SD + "progress")["current_image"])
        running = ann.get(SD + "progress")["state"]["job"]
        assert running in [device["job"] for device in ann.get("/api/v1/devices")["devices"]]

        # Nothing that must wait for the engine is sent whole until the first key's job is cancelled.
        replies = {}
        zipped = {"images": [{"job": done["id"], "index": 0}]}
        for path, methods in server.get("/openapi.json")["paths"].items():
            for method in sorted(set(methods) - {"parameters"}) if path != "/api/v1/events" else []:
                for id in (done["id"], running):
                    url = path.format(id=id, index=0, kind="loras") + "?search=zqxjv&width=8" * (id == running)
                    reply = replies[method, url] = bob.call(method.upper(), url, zipped if method != "get" else None)
                    if "{id}" in path or path == "/api/v1/zip":
                        assert reply.error[:2] == (404, "not_found"), url
                        absent = bob.call("GET", f"{JOBS}/{gone}").error[2]
                        assert reply.error[2].replace(id, gone).replace(done["id"], gone) == absent
                        del replies[method, url]
        waits = {SD + "txt2img", SD + "unload-checkpoint"}
        for path in set(foreign_paths()) - waits:
            for method in ("GET", "POST"):
                replies[method, path] = bob.call(method, path, {} if method == "POST" else None)
        found = {path for (_, path), reply in replies.items() if reply.status != 404}
        assert {SD + "interrupt", SD + "progress", SD + "loras", "/controlnet/version", "/v1/models"} <= found
        assert bob.get(JOBS)["jobs"] == []
        assert bob.get(SD + "progress")["state"]["job_count"] == 0
        assert [bob.get(SD + "options")[name] for name in ("sd_model_checkpoint", "jpeg_quality")] == ["miniature", 90]
        assert ann.job(done["id"]) == done
        assert ann.job(running)["status"] == "running"
        assert ann.get(SD + "options")["jpeg_quality"] == 37
        assert not any(name in ("job", "progress", "deleted") for name, _ in heard)

        ann.post(SD + "interrupt")
        assert blocking.result().status == 200
        photo = INPUTS / "photo.png"
        edit = form(("prompt", "a"), ("size", "64x64"), ("steps", 2), ("image", photo.read_bytes()))
        for path, arguments in {
            JOBS: {"body": SMALL, "headers": {"Idempotency-Key": "1"}},
            "/api/v1/plan": {"body": SMALL},
            SD + "txt2img": {"body": A1111},
            SD + "img2img": {"body": A1111 | {"init_images": [encoded(photo)]}},
            "/v1/images/generations": {"body": SMALL},
            "/v1/images/edits": edit,
            "/v1/images/variations": edit,
            SD + "unload-checkpoint": {},
        }.items():
            replies["whole", path] = bob.ok("POST", path, **arguments)
        bob.submit(SMALL | {"prompt": "the end"})
        listener.result()
        seen = json.dumps(heard).encode() + b"".join(reply.body for reply in replies.values())
        assert [word for word in (SECRET, SECRET_SEED, done["id"], running, gone) if str(word).encode() in seen] == []


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("keys"), "--api-key=root") as running:
        yield running


def test_roles(server):
    def statuses(client):
        calls = [
            ("GET", JOBS, None),
            ("GET", "/metrics", None),
            ("PUT", "/api/v1/placement", {"mode": "auto"}),
            ("POST", SD + "unload-checkpoint", None),
        ]
        return [client.call(*call).status for call in calls]

    assert statuses(server.user("plain")) == [200, 403, 403, 403]
    watcher = server.user("prometheus", "--role=metrics")
    assert statuses(watcher) == [403, 200, 403, 403]
    assert statuses(server.user("boss", "--role=admin")) == statuses(server.with_key("root")) == [200] * 4
    paths = [path.format(id="a", index=0, kind="loras") for path in server.get("/openapi.json")["paths"]]
    for method in ("GET", "POST", "DELETE"):
        for path in {*paths, *foreign_paths()} - {"/metrics", "/healthz", "/"}:
            assert watcher.call(method, path).status == 403, path


def test_a_key_has_its_limit_its_turn_and_its_usage(server):
    limited, greedy = server.user("limited", "--max-queue=3"), server.user("greedy")
    root = server.with_key("root")
    root.draw(SMALL)
    with server.paused():
        many = [greedy.submit(SMALL, {"X-Client-Id": str(number)}) for number in range(20)]
        assert limited.call("POST", JOBS, SMALL | {"count": 4}).error[:2] == (400, "invalid_request")
        own = limited.submit(SMALL | {"count": 3})
        assert limited.call("POST", JOBS, SMALL, {"X-Client-Id": "new"}).error[:2] == (429, "queue_full")
        assert b'tandem_key_images_queued{key="limited"} 3\n' in root.ok("GET", "/metrics").body
    job = limited.ended(own)
    assert sum(greedy.ended(id)["finished"] < job["finished"] for id in many) < 10
    assert limited.call("POST", JOBS + "?wait=100", SMALL).status == 200
    metrics = root.ok("GET", "/metrics").body
    assert b'tandem_key_images_total{key="limited"} 4\n' in metrics
    assert b'tandem_key_jobs_total{key="greedy",status="done"} 20\n' in metrics
    seconds = sum(image["seconds"] for image in job["images"])
    assert re.search(f"Job {own} done.* {seconds:.2f} s on devices for the key limited", server.log.read_text())


def test_a_cancelled_image_counts_as_usage(server):
    quitter = server.user("quitter")
    id = quitter.submit(ENDLESS | {"count": 1})
    quitter.running(id)
    quitter.post(f"{JOBS}/{id}/cancel")
    metrics = server.with_key("root").ok("GET", "/metrics").body.decode()
    assert float(re.search(r'tandem_key_image_seconds_total{key="quitter"} (.*)', metrics)[1]) > 0


def test_zips_that_others_do_not_read_leave_room_for_a_small_one(server):
    with ExitStack() as unread:
        for name in ("first", "second", "third", "fourth"):
            user = server.user(name)
            job = user.ended(user.submit(SMALL))["id"]
            os.truncate(server.data / "images" / job / "0.png", 16 * 2**20)
            connection = unread.enter_context(server.connect())
            body = json.dumps({"images": [{"job": job, "index": 0}]})
            connection.request("POST", "/api/v1/zip", body, user.headers | {"Content-Type": "application/json"})
            assert unread.enter_context(connection.getresponse()).status == 200


def test_each_client_has_its_own_idempotency_keys(server):
    ann, bob = server.user("ida"), server.user("ivo")
    once = {"Idempotency-Key": "1"}
    callers = [(ann, once), (bob, once), (ann, once | {"X-Client-Id": "phone"})]
    ids = [client.submit(SMALL, headers) for client, headers in callers]
    assert len(set(ids)) == 3
    assert [client.submit(SMALL, headers) for client, headers in callers] == ids
    other = SMALL | {"seed": 8}
    assert [client.call("POST", JOBS, other, headers).status for client, headers in callers] == [409] * 3
    assert ann.submit(other, once | {"User-Agent": "another program"}) not in ids


def test_removing_a_key_ends_all_that_it_was_doing_and_replacing_it_keeps_its_jobs(server):
    old = server.user("leaver", "--max-queue=50")
    link = old.post("/v1/images/generations", SMALL)["data"][0]["url"].removeprefix(server.url)
    assert server.call("GET", link).status == 200
    assert server.call("GET", link.replace("/0?", "/1?")).status == 401
    running = old.running(old.submit(ENDLESS))
    with old.events() as events:
        server.keys("remove", "leaver")
        assert old.call("GET", JOBS).status == server.call("GET", link).status == 401
        list(events)
    until(lambda: f"Job {running} cancelled" in server.log.read_text())
    new = server.user("leaver", "--replace")
    assert [job["status"] for job in new.get(JOBS)["jobs"]] == ["cancelled", "done"]
    assert old.call("GET", JOBS).status == 401
    assert new.call("POST", JOBS, SMALL | {"count": 51}).status == 400


def test_a_call_that_began_before_its_key_was_removed_is_refused(server):
    late, body = server.user("late"), json.dumps(SMALL).encode()
    with server.connect() as connection:
        connection.request("POST", JOBS, headers=late.headers | {"Content-Length": len(body)})
        connection.send(body[:1])
        assert late.get(JOBS)["jobs"] == []
        server.keys("remove", "late")
        connection.send(body[1:])
        assert connection.getresponse().status == 401
    assert server.user("late", "--replace").get(JOBS)["jobs"] == []


def test_a_key_that_is_removed_and_at_once_replaced_loses_its_unfinished_jobs(server):
    leaked = server.user("leaked", "--max-queue=4").submit(ENDLESS)
    server.process.send_signal(signal.SIGSTOP)
    server.keys("remove", "leaked")
    new = server.user("leaked", "--replace", "--max-queue=0")
    server.process.send_signal(signal.SIGCONT)
    own = new.submit(SMALL | {"count": 5})
    assert [new.ended(id)["status"] for id in (leaked, own)] == ["cancelled", "done"]


def test_the_first_key_closes_a_server_for_good_and_its_jobs_go_to_the_api_key(tmp_path):
    with Server(tmp_path) as server:
        id = server.ended(server.submit(SMALL))["id"]
        ann = server.user("ann", "--role=admin")
        assert server.call("GET", JOBS).status == 401
        assert ann.get(JOBS)["jobs"] == []
        key = ann.headers["Authorization"].removeprefix("Bearer ").encode()
        assert not any(key in path.read_bytes() for path in server.data.rglob("*") if path.is_file())
        assert (server.data / "keys.json").stat().st_mode & 0o077 == 0

        whole = (server.data / "keys.json").read_bytes()
        (server.data / "keys.json").write_bytes(whole[:-9])
        assert [client.call("GET", JOBS).status for client in (server, ann)] == [401, 503]
        assert server.call("GET", "/healthz").json == {"state": "storage_failed"}
        (server.data / "keys.json").unlink()
        assert [client.call("GET", JOBS).status for client in (server, ann)] == [401, 401]
        (server.data / "keys.json").write_bytes(whole)
        server.keys("remove", "ann")
    with Server(tmp_path) as server:
        assert server.call("GET", JOBS).status == 401
    with Server(tmp_path, "--api-key=root") as server:
        assert [job["id"] for job in server.with_key("root").get(JOBS)["jobs"]] == [id]


def test_the_command(tandem):
    def keys(*arguments, status=0):
        return tandem.run("keys", *arguments, "--data-dir=data", status=status)

    assert "no such folder" in keys("list", status=BAD_INPUT).stderr
    made = [keys("add", "ann@example.com", "--max-queue=5").stdout, keys("add", "Bob", "--role=Admin").stdout]
    assert all(re.fullmatch("tandem_[0-9a-f]{48}\n", key) for key in made)
    listed = json.loads(keys("list", "--json").stdout)["keys"]
    assert [(key["name"], key["role"], key["max_queue"]) for key in listed] == [
        ("ann@example.com", "user", 5),
        ("Bob", "admin", None),
    ]
    assert "no server has used" in keys("add", "bob", "--replace").stderr
    keys("remove", "bob")
    assert "Bob" not in keys("list").stdout
    before = (tandem.folder / "data/keys.json").read_bytes()
    for arguments, words in [
        (["add", "bob"], "--replace"),
        (["add", "ANN@example.com"], "--replace"),
        (["add", "default"], "--api-key"),
        (["add", 'a"}\nb'], "A-Z"),
        (["add", "eve", "--role=root"], "user, admin, metrics"),
        (["add", "eve", "--replace"], "no key named"),
        (["add"], "needs a name"),
        (["remove", "ann@example.org"], "did you mean"),
        (["rename", "ann"], "add, list or remove"),
    ]:
        assert words in keys(*arguments, status=BAD_INPUT).stderr
    assert (tandem.folder / "data/keys.json").read_bytes() == before
    (tandem.folder / "data/keys.json").write_text("{}")
    assert (
        "is damaged" in tandem.run("serve", "--model=miniature", "--port=0", "--data-dir=data", status=BAD_INPUT).stderr
    )


def test_a_cluster_shows_progress_only_to_the_jobs_key(cluster):
    server = cluster.serve()
    ann, bob = server.user("ann"), server.user("bob")
    cluster.join("one")
    with ann.events() as events:
        id = ann.submit(ENDLESS)
        assert next(value for name, value in events if name == "progress")["id"] == id
    assert [[device["job"] for device in client.get("/api/v1/devices")["devices"]] for client in (ann, bob)] == [
        [id],
        [None],
    ]
