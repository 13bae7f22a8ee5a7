"""InstantID's inputs: `tandem face`, photos without a face, and missing files."""

import json
import re
import shutil

import numpy as np
import pytest
from features import FACES
from program import BAD_INPUT, CPU


@pytest.fixture
def instantid(adapters, tmp_path):
    """A copy of InstantID's folder to alter."""
    return shutil.copytree(adapters / "instantid", tmp_path / "instantid")


def test_a_printed_face_is_insightfaces_and_stands_for_its_photo(tandem, features, instantid):
    printed = tandem.run("face", FACES / "portrait.png", "--instantid", instantid).stdout
    face, expected = json.loads(printed), json.loads((FACES / "portrait.json").read_bytes())
    assert face["size"] == expected["size"]
    np.testing.assert_allclose(face["keypoints"], expected["keypoints"], atol=0.1)
    assert np.linalg.norm(np.subtract(face["embedding"], expected["embedding"])) < 0.01 * np.linalg.norm(
        expected["embedding"]
    )

    (tandem.folder / "me.json").write_text(printed)
    shutil.rmtree(instantid / "antelopev2")
    case = features["instantid-photo"].but(face="me.json", instantid=instantid)
    case.assert_drawn(tandem.draw(case, CPU.single).picture, CPU)


def test_a_tight_crop_is_found_once_padded(tandem, adapters):
    face = json.loads(tandem.run("face", FACES / "tight.png", "--instantid", adapters / "instantid").stdout)
    assert len(face["embedding"]) == 512
    assert all(0 <= x < face["size"][0] and 0 <= y < face["size"][1] for x, y in face["keypoints"])


@pytest.mark.parametrize("option", ["face", "pose"])
def test_a_photo_without_a_face_is_named(tandem, features, option):
    message = tandem.error(*features["instantid-photos"].but(**{option: FACES / "nobody.png"}).arguments(), CPU.single)
    assert "nobody.png" in message
    assert "no face" in message


def test_the_face_command_names_a_photo_without_one(tandem, adapters):
    result = tandem.run("face", FACES / "nobody.png", "--instantid", adapters / "instantid", status=BAD_INPUT)
    assert result.stdout == ""
    assert "nobody.png" in result.stderr


@pytest.mark.parametrize(
    "part", ["ip-adapter.bin", "ControlNetModel", "antelopev2/scrfd_10g_bnkps.onnx", "antelopev2/glintr100.onnx"]
)
def test_a_missing_file_comes_with_its_source_and_licence(tandem, features, instantid, tmp_path, part):
    (instantid / part).rename(tmp_path / "removed")
    message = tandem.error(*features["instantid-photo"].but(instantid=instantid).arguments(), CPU.single)
    assert part.rpartition("/")[2] in message
    assert re.search("InstantX/InstantID|insightface", message, re.IGNORECASE)
    assert "research" in message


@pytest.mark.parametrize(
    "changes", [{"embedding": [0.5] * 511}, {"keypoints": [[1, 2]] * 4}, {"size": [0, 0]}], ids=lambda each: str(*each)
)
def test_a_malformed_face_is_named(tandem, features, changes):
    (tandem.folder / "me.json").write_text(json.dumps(json.loads((FACES / "portrait.json").read_bytes()) | changes))
    message = tandem.error(*features["instantid"].but(face="me.json").arguments(), CPU.single)
    assert "me.json" in message
    assert str(*changes) in message
