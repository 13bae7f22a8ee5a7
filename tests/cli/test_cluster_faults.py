"""What becomes of a cluster's jobs when a worker, the network, Valkey or the server fails."""

import json
import os
import random
import signal
import time
from contextlib import contextmanager

from clusters import ORDERS, Cluster
from features import INPUTS
from network import inside
from program import CPU
from serving import ENDLESS, JOBS, SMALL, encoded, until

SLOW = SMALL | {"steps": 150}


@contextmanager
def frozen(worker):
    """As good as cut off, where there is no cable to pull."""
    os.killpg(worker.process.pid, signal.SIGSTOP)
    yield
    os.killpg(worker.process.pid, signal.SIGCONT)


def test_200_jobs_outlast_a_kill_a_cut_and_an_empty_valkey(tmp_path, tandem, network):
    choose = random.Random(1).choice
    requests = [
        SMALL | {"seed": seed, "sampler": choose(["euler", "euler-a", "dpm++2m"]), "guidance": choose([0, 5])}
        for seed in range(200)
    ]
    print("The workers are", "in network namespaces" if network else "on loopback")
    with Cluster(tmp_path, *(["--bind", "0.0.0.0"] if network else [])) as cluster:
        server = cluster.serve()
        hosts, workers = {}, {}
        for name in ("killed", "cut", "steady"):
            if network:
                hosts[name] = network.add_host()
                with inside(hosts[name].namespace):
                    workers[name] = cluster.join(name, url=cluster.url(hosts[name].gateway))
            else:
                workers[name] = cluster.join(name)
        cluster.wait_for(*workers)

        def submit(batch):
            """Returns when a few are done, so that what follows finds every worker busy."""
            ids = [server.submit(request) for request in batch]
            server.ended(ids[10])
            return ids

        def logged(text):
            return server.log.read_text().count(text)

        ids = submit(requests[:100])
        workers["killed"].kill()
        with hosts["cut"].unplugged() if network else frozen(workers["cut"]):
            until(lambda: logged("has fallen silent") == 2)
            for id in ids:
                server.ended(id)
        assert logged("as its worker is silent") > 0
        cluster.wait_for("cut", "steady")

        ids += submit(requests[100:])
        cluster.valkey.kill()
        assert server.get(JOBS + "?status=queued")["jobs"]
        until(lambda: server.call("GET", "/healthz").status == 503)
        cluster.valkey.start()

        pictures = [server.pictures(id) for id in ids]
        assert logged("Valkey has lost track") > 0
        assert {maker for id in ids[100:] for maker in cluster.makers(id)} == {"cut", "steady"}
        assert [logged(f"Job {id} ") for id in ids] == [1] * 200
        assert len(list(server.data.glob("images/*/*"))) == 200
        assert b'tandem_jobs_total{status="done"} 200' in server.ok("GET", "/metrics").body
        until(lambda: cluster.valkey.call("XLEN", ORDERS) == cluster.valkey.call("XPENDING", ORDERS, "workers")[0] == 0)

    (tandem.folder / "all.jsonl").write_text("\n".join(json.dumps(request) for request in requests))
    alone = tandem.generate("--prompts=all.jsonl", "--model=miniature", CPU.single).pictures
    for (picture,), expected in zip(pictures, alone, strict=True):
        CPU.assert_plans_agree(picture, expected)


def test_a_living_worker_keeps_its_job_and_a_dead_ones_moves_within_20_seconds(cluster):
    server = cluster.serve()
    workers = {name: cluster.join(name) for name in ("one", "other")}
    cluster.wait_for(*workers)
    id = server.submit(ENDLESS | {"count": 1})
    (first,) = until(lambda: cluster.drawing(id))
    with workers[first].paused():
        time.sleep(12)  # Longer than a lease.
        assert cluster.drawing(id) == {first}
    workers[first].kill()
    killed = time.monotonic()
    until(lambda: cluster.drawing(id) == workers.keys() - {first})
    assert time.monotonic() - killed < 20
    until(lambda: f"worker:{first}" not in str(cluster.valkey.call("XINFO", "CONSUMERS", ORDERS, "workers")))


def test_a_job_that_crashes_workers_engines_fails_alone(cluster):
    server = cluster.serve()
    worker = cluster.join("only")
    poison = server.submit(ENDLESS | {"count": 1})
    other = server.submit(SMALL)
    for crashes in range(1, 4):
        until(lambda: cluster.drawing(poison))
        worker.signal_engine(signal.SIGKILL)
        until(lambda n=crashes: b"tandem_engine_restarts_total %d" % n in server.ok("GET", "/metrics").body)
    assert server.ended(poison)["error"]["code"] == "engine_crashed"
    assert cluster.makers(other) == ["only"]


def test_a_restart_of_the_server_loses_nothing(cluster):
    server = cluster.serve()
    cluster.join("only")
    request = SLOW | {"seed": None, "steps": 40, "image": encoded(INPUTS / "photo.png")}
    job = server.post(JOBS, request | {"count": 6})
    server.running(job["id"])
    server.kill()
    server.start()
    pictures = server.pictures(job["id"])
    assert len(pictures) == 6
    assert (pictures[0] == server.draw(request | {"seed": job["request"]["seed"]})).all()


def test_sigterm_lets_a_worker_and_the_server_finish_what_is_started(cluster):
    server = cluster.serve()
    worker = cluster.join("only")
    for stopped in (worker, server):
        id = server.submit(SLOW)
        rest = server.submit(SLOW | {"count": 8})
        until(lambda id=id: cluster.drawing(id))
        os.killpg(stopped.process.pid, signal.SIGTERM)
        assert stopped.process.wait() == 0
        until(lambda id=id: f"Job {id} done" in server.log.read_text())
        assert f"Job {rest}" not in server.log.read_text()
        stopped.start()
        server.post(f"{JOBS}/{rest}/cancel")
    assert "silent" not in server.log.read_text()


def test_valkey_may_come_late_be_flushed_or_hold_nonsense(cluster):
    cluster.valkey.kill()
    server = cluster.serve()
    worker = cluster.join("only")
    id = server.submit(SMALL)
    assert "cannot reach Valkey" in server.get("/api/v1/devices")["error"]
    until(lambda: "cannot reach Valkey" in worker.log.read_text())
    cluster.valkey.start()
    assert cluster.makers(id) == ["only"]

    id = server.running(server.submit(SLOW | {"count": 2}))
    cluster.valkey.call("FLUSHALL")
    for key in (ORDERS, "tandem:2:box:server"):
        for head in ("{", "{}", '{"type": "picture", "job": 3}'):
            cluster.valkey.call("XADD", key, "*", "head", head)
    assert cluster.makers(id) == ["only"] * 2


def test_valkey_holds_a_few_photos_however_many_wait(cluster):
    photo = (INPUTS / "photo.png").read_bytes() + bytes(2**20)
    (cluster.folder / "padded.png").write_bytes(photo)
    server = cluster.serve()
    cluster.join("only")
    id = server.submit(SMALL | {"image": encoded(cluster.folder / "padded.png"), "count": 60})
    assert len(cluster.makers(id)) == 60
    stats = cluster.valkey.call("MEMORY", "STATS")
    assert stats["peak.allocated"] - stats["startup.allocated"] < 15 * len(photo)
    until(lambda: cluster.valkey.call("MEMORY", "USAGE", ORDERS) < 2**16)


def test_a_photo_that_valkey_has_no_room_for_fails_its_job_alone(cluster):
    (cluster.folder / "padded.png").write_bytes((INPUTS / "photo.png").read_bytes() + bytes(20 * 2**20))
    cluster.valkey.call("CONFIG", "SET", "maxmemory", "16mb")
    server = cluster.serve()
    cluster.join("only")
    large = server.submit(SMALL | {"image": encoded(cluster.folder / "padded.png")})
    assert cluster.makers(server.submit(SMALL)) == ["only"]
    assert "maxmemory" in server.ended(large)["error"]["message"]
