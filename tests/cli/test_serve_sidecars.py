"""The thumbnails and trigger words that other programs keep beside models."""

import json
import os
from urllib.parse import urlencode

import numpy as np
import pytest
from checkpoints import DATA, read_tensors, write_tensors
from PIL import Image
from serving import Server, pixels

LORA = DATA / "loras/kohya.safetensors"
ORANGE = (240, 130, 20)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("sidecars")
    for folder in ("loras/styles", "checkpoints"):
        (root / "models" / folder).mkdir(parents=True)
    (root / "given.v2").symlink_to(DATA / "second")
    with Server(root, "--models-dir", root / "models", "--model", root / "given.v2") as running:
        yield running


@pytest.fixture
def root(server):
    return server.data.parent


def add_lora(root, name):
    """Returns a function from a suffix to the path of that sidecar."""
    (root / f"models/loras/{name}.safetensors").symlink_to(LORA)
    return lambda suffix: root / f"models/loras/{name}{suffix}"


def card(server, name, kind="loras"):
    (found,) = [each for each in server.get(f"/api/v1/models/{kind}")["models"] if each["name"] == name]
    return found


def test_trigger_words_come_from_the_first_source_that_has_any(server, root):
    beside = add_lora(root, "ink.v1.5")
    assert card(server, "ink.v1.5") == {"name": "ink.v1.5", "thumbnail": None, "trigger_words": []}
    beside(".safetensors").unlink()
    write_tensors(beside(".safetensors"), read_tensors(LORA), {"modelspec.trigger_phrase": "from the trainer"})
    beside(".json").write_text(json.dumps({"activation text": "", "preferred weight": 0}))
    assert card(server, "ink.v1.5")["trigger_words"] == ["from the trainer"]
    for suffix, content, words in [
        (".metadata.json", {"civitai": {"trainedWords": ["manager"]}}, ["manager"]),
        (".cm-info.json", {"ModelId": 1, "TrainedWords": ["matrix", "matrix"]}, ["matrix"]),
        (".civitai.info", {"id": 1, "trainedWords": ["ink wash, brush, ", "", "墨"]}, ["ink wash, brush", "墨"]),
        (".json", {"activation text": " mine, (ink:1.2)"}, ["mine, (ink:1.2)"]),
    ]:
        beside(suffix).write_text(json.dumps(content))
        assert card(server, "ink.v1.5")["trigger_words"] == words


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_read(server, root, encoding):
    add_lora(root, encoding)(".json").write_text('{"activation text": "é"}', encoding)
    assert card(server, encoding)["trigger_words"] == ["é"]


def test_damaged_sidecars_are_passed_over(server, root):
    beside = add_lora(root, "damaged")
    beside(".json").mkdir()
    os.mkfifo(beside(".cm-info.json"))
    beside(".metadata.json").write_text('{"civitai": {"trainedWords": ["sound"]}}')
    for content in [
        b"",
        b'{"trainedWords": ["cut',
        b'{"trainedWords": ["\xe9"]}',
        b'{"trainedWords": [null, 7, {}]}',
        b'{"trainedWords": null}',
        b"[1]",
        b"[" * 100_000,
        b'{"trainedWords": ["large"]}' + b" " * 4 * 2**20,
    ]:
        beside(".civitai.info").write_bytes(content)
        assert card(server, "damaged")["trigger_words"] == ["sound"]
    beside(".civitai.info").write_text(json.dumps({"trainedWords": ["x" * 2001, *map(str, range(99))]}))
    assert card(server, "damaged")["trigger_words"] == [str(number) for number in range(32)]


@pytest.mark.parametrize("suffix", [".png", ".preview.png", ".jpg", ".preview.jpeg", ".preview.webp"])
def test_a_thumbnail_is_a_small_jpeg(server, root, suffix):
    name = f"styles/a+b & 100% #墨{suffix.replace('.', '-')}"
    Image.new("RGB", (512, 768), ORANGE).save(add_lora(root, name)(suffix))
    reply = server.ok("GET", card(server, name)["thumbnail"])
    assert reply.headers["Content-Type"] == "image/jpeg"
    assert pixels(reply.body).shape == (384, 256, 3)
    assert np.abs(pixels(reply.body) - ORANGE).max() < 8


def test_checkpoints_have_thumbnails_whose_address_follows_the_file(server, root):
    (root / "models/checkpoints/second").symlink_to(DATA / "second")
    for name, folder in [("second", root / "models/checkpoints"), ("given.v2", root)]:
        addresses = set()
        for width in (8, 90):
            Image.new("RGB", (width, 8)).save(folder / f"{name}.png")
            addresses.add(address := card(server, name, "checkpoints")["thumbnail"])
            assert pixels(server.ok("GET", address).body).shape == (8, width, 3)
        assert len(addresses) == 2


def test_only_a_listed_models_picture_is_served(server, root):
    def thumbnail(name, kind="loras"):
        return server.call("GET", f"/api/v1/models/{kind}/thumbnail?{urlencode({'name': name})}")

    for stray in ("models/loras/stray.png", "outside.png"):
        Image.new("RGB", (8, 8)).save(root / stray)
    (root / "outside.safetensors").symlink_to(LORA)
    for name in ("stray", "stray.png", "../../outside", str(root / "outside.safetensors"), ""):
        assert thumbnail(name).error[:2] == (404, "not_found")
    assert thumbnail("stray", "vaes").error[:2] == (404, "not_found")

    picture = add_lora(root, "torn")(".png")
    picture.write_text("private notes")
    assert thumbnail("torn").status == 400
    assert b"private notes" not in thumbnail("torn").body
    os.truncate(picture, 16 * 2**20 + 1)
    assert "limit of 16" in thumbnail("torn").error[2]
    assert str(root) not in thumbnail("torn").error[2]
