"""While a long job runs: its progress shows, and stopping it loses nothing finished and leaves nothing partial."""

import contextlib
import json
import os
import pty
import re
import signal

import pytest
from pictures import TINY, read_picture
from program import CPU

IMAGES = 200


@pytest.fixture
def long_job(tmp_path):
    """One image that is soon done, and then more work than any test waits for."""
    lines = [{"prompt": "a circle", "steps": 1}, {"prompt": "a square", "steps": 1000, "count": IMAGES - 1}]
    prompts = tmp_path / "prompts.jsonl"
    prompts.write_text("\n".join(map(json.dumps, lines)))
    return ["generate", f"--prompts={prompts}", "--model=miniature", "--size=64x64"]


@pytest.mark.parametrize(
    ("stop", "status", "mode"),
    [(signal.SIGINT, 130, "replicate"), (signal.SIGINT, 130, "shard"), (signal.SIGTERM, 143, "shard")],
    ids=["ctrl-c-replicas", "ctrl-c-shards", "sigterm"],
)
def test_stopping_keeps_finished_images(tandem, processor, long_job, stop, status, mode):
    with tandem.start(*long_job, processor.slices(2), f"--mode={mode}") as process:
        paths = [process.stdout.readline().strip()]
        process.send_signal(stop)
        paths += process.stdout.read().split()
        log = process.stderr.read()
        assert process.wait() == status, log
    assert "error" not in log
    assert len(paths) < IMAGES
    assert tandem.files() == sorted(paths)
    for path in paths:
        assert read_picture(tandem.folder / path).shape == (64, 64, 3)


def test_a_crash_leaves_the_offload_folder_empty(tandem, long_job):
    with tandem.start(*long_job, CPU.slices(1), '--device-map={"": "disk"}', "--offload-folder=offload") as process:
        assert process.stdout.readline() == "0001.png\n"
        process.kill()
    assert list((tandem.folder / "offload").iterdir()) == []


def test_a_terminal_shows_speed_and_time_left(tandem, long_job):
    frame = re.compile(r"\r[^\r\n]*[█░]+ \d+/199001 steps, [\d.]+ (steps/s|s/step), [\d:]+ left")
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as output, tandem.start(*long_job, CPU.single, stderr=terminal):
        os.close(terminal)
        shown = b""
        # Reading fails once the program has ended.
        with contextlib.suppress(OSError):
            while not frame.search(shown.decode(errors="replace")):
                shown += output.read(4096)
    assert frame.search(shown.decode(errors="replace"))


def test_a_log_holds_no_terminal_codes(tandem):
    log = tandem.draw(TINY, CPU.single).log
    assert "1 image in" in log
    assert "\x1b" not in log
