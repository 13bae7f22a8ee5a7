"""No slip of the hand, and no damaged file, destroys anything."""

import os
import shutil

import pytest
from checkpoints import DATA
from features import INPUTS
from pictures import TINY
from program import BAD_INPUT, CPU
from serving import ENDLESS, JOBS, SMALL, Server, encoded, until


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".sqlite-shm"}


@pytest.mark.parametrize(
    "options",
    [
        ["a", "--image=a.png", "-o", "a.png"],
        ["a", "--image=a.png", "-o", "same.png"],
        [f"--image={INPUTS / 'photo.png'}", "a", "--mask=./a.png", "-o", "a.png"],
        ["--prompts=edits.jsonl", "-o", "a.png"],
        ["--prompts=edits.jsonl", "--report=edits.jsonl"],
        ["a", "--image=a.jpg", "--report=a.jpg"],
        ["a", "--lora=ink", "--report=ink"],
        ["a", "--report=edits.jsonl"],
    ],
    ids=" ".join,
)
def test_an_input_is_replaced_only_when_asked(tandem, options):
    for name in ("a.png", "a.jpg"):
        shutil.copyfile(INPUTS / "mask.png", tandem.folder / name)
    shutil.copyfile(DATA / "loras/kohya.safetensors", tandem.folder / "ink")
    os.link(tandem.folder / "a.png", tandem.folder / "same.png")
    (tandem.folder / "edits.jsonl").write_text('{"prompt": "a", "image": "a.png"}')
    before = contents(tandem.folder)
    command = ["generate", *options, *TINY.but(steps=2).arguments()[1:], CPU.single]
    assert "--overwrite" in tandem.run(*command, status=BAD_INPUT).stderr
    assert contents(tandem.folder) == before
    tandem.run(*command, "--overwrite")
    assert not before.items() <= contents(tandem.folder).items()


def test_the_report_never_replaces_the_image(tandem):
    options = ["-o", "a.png", "--report=./a.png", "--overwrite"]
    assert "the image goes there" in tandem.run("generate", *TINY.arguments(), *options, status=BAD_INPUT).stderr


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--retention=6M", "months"),
        ("--retention=6m", "months"),
        ("--retention=30", "unit"),
        ("--max-storage=10", "unit"),
    ],
)
def test_no_unit_is_guessed_where_it_would_delete(tandem, option, words):
    # The host is refused after the options are read, so that no server stays up if they pass.
    assert words in tandem.run("serve", "--model=miniature", "--host=0.0.0.0", option, status=BAD_INPUT).stderr


def test_expiry_is_logged(tmp_path):
    with Server(tmp_path, "--max-storage=1KiB") as server:
        first = server.ended(server.submit(SMALL))["id"]
        server.draw(SMALL)
        until(lambda: len(server.get(JOBS)["jobs"]) == 1)
        server.process.terminate()
        server.process.wait()
        assert f"{first} expired" in server.log.read_text()


@pytest.mark.parametrize("damage", ["emptied", "deleted", "overwritten", "cut"])
def test_a_lost_database_is_refused_with_nothing_touched(tmp_path, tandem, damage):
    with Server(tmp_path) as server:
        server.draw(SMALL)
        server.submit(ENDLESS | {"image": encoded(INPUTS / "photo.png")})
    database = server.data / "queue.sqlite"
    if damage == "deleted":
        database.unlink()
    else:
        (server.data / "queue.sqlite-wal").unlink()
        whole = database.read_bytes()
        database.write_bytes({"emptied": b"", "overwritten": b"x" * len(whole), "cut": whole[:5000]}[damage])
    before = contents(server.data)
    result = tandem.run("serve", "--model=miniature", "--port=0", f"--data-dir={server.data}", status=BAD_INPUT)
    assert "Restore it from a backup" in result.stderr
    assert contents(server.data) == before
