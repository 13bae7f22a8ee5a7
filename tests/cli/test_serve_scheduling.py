"""The order in which a server makes images, and on which devices."""

import itertools
import os
import signal
import time

from checkpoints import DATA
from serving import SMALL, Server


def test_round_robin_is_obeyed(tmp_path):
    with Server(tmp_path, "--slices=cpu:2", "--mode=replicate", "--balance=round-robin") as server:
        jobs = [server.ended(server.submit(SMALL)) for _ in range(4)]
    assert [job["images"][0]["devices"] for job in jobs] == [[0], [1], [0], [1]]


def test_clients_of_two_models_cause_few_loads_and_neither_waits_for_ever(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/second").symlink_to(DATA / "second")
    with Server(tmp_path, "--slices=cpu:1", "--model=miniature", f"--models-dir={tmp_path / 'models'}") as server:
        with server.paused():
            ids = [
                server.submit(SMALL | {"model": model}, {"X-Client-Id": model})
                for _ in range(12)
                for model in ("miniature", "second")
            ]
        jobs = sorted(map(server.ended, ids), key=lambda job: job["finished"])
    runs = [len(list(run)) for _, run in itertools.groupby(job["images"][0]["model"] for job in jobs)]
    # Seven may overtake, beside the one or two whose turn it is.
    assert len(runs) == 4
    assert max(runs) <= 9


def test_a_sleep_of_the_whole_machine_is_not_a_hung_engine(tmp_path):
    with Server(tmp_path, "--watchdog=4s") as server:
        id = server.running(server.submit(SMALL | {"steps": 300}))
        os.killpg(server.process.pid, signal.SIGSTOP)
        time.sleep(6)
        os.killpg(server.process.pid, signal.SIGCONT)
        assert server.ended(id)["status"] == "done"
        assert "stopped answering" not in server.log.read_text()
