"""Prompt editing and variations against diffusers, and wildcards."""

import json
import re

import numpy as np
import pytest
from checkpoints import DATA
from pictures import TINY, Case, decibels, read_picture
from PIL import Image

FOLDER = DATA / "changing_prompts"


class ChangingCase(Case):
    def reference(self):
        return read_picture(FOLDER / f"{self.name}.png")


CASES = {case["name"]: ChangingCase(**case) for case in json.loads((FOLDER / "cases.json").read_bytes())}


def draw(tandem, prompt, case=TINY):
    return tandem.generate(prompt, *case.arguments()[1:])


def texts(tandem, drawing):
    return [Image.open(tandem.folder / image["path"]).text["parameters"] for image in drawing.report["images"]]


def prompts(tandem, prompt, case):
    return [text.splitlines()[0] for text in texts(tandem, draw(tandem, prompt, case))]


@pytest.fixture
def wildcards(tandem):
    """Writes files, and gives a case that finds them."""

    def write(**files):
        for name, content in files.items():
            path = tandem.folder / "models/wildcards" / f"{name}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return TINY.but(models_dir="models")

    return write


@pytest.mark.parametrize("name", CASES)
def test_it_matches_diffusers(processor, alone, name):
    processor.assert_matches_diffusers(alone(processor, CASES[name]), CASES[name])


@pytest.mark.parametrize("mode", ["rows", "shard", "replicate"])
def test_any_placement_swaps_at_the_same_step(tandem, processor, assert_unchanged, mode):
    case = CASES["alternation"]
    drawing = tandem.draw(case.but(count=3), processor.slices(2), f"--mode={mode}")
    processor.assert_matches_diffusers(drawing.pictures[0], case)
    processor.assert_plans_agree(drawing.pictures[2], tandem.draw(case.but(seed=5), processor.single).picture)


def test_a1111_swaps_one_model_call_later(tandem):
    case = TINY.but(steps=4, conventions="a1111")
    assert np.array_equal(
        draw(tandem, "a [red:green:3] circle", case).picture, draw(tandem, "a red circle", case).picture
    )
    assert not np.array_equal(
        draw(tandem, "a [red:green:2] circle", case).picture, draw(tandem, "a red circle", case).picture
    )


@pytest.mark.parametrize("upscaler", [None, "lanczos"])
def test_fractions_above_one_are_in_the_hires_pass(tandem, upscaler):
    case = TINY.but(steps=4, hires_scale=1.5, hires_strength=1, hires_upscaler=upscaler)
    red, late, never = (
        draw(tandem, f"a {word} circle", case).picture for word in ("red", "[red:green:1.5]", "[red:green:2.0]")
    )
    assert np.array_equal(never, red)
    assert np.array_equal(late, draw(tandem, "a [red:green:6] circle", case).picture)
    assert decibels(late, red) < 50


def test_an_edit_may_add_a_chunk(tandem):
    case = TINY.but(steps=2, negative="green")
    padded = draw(tandem, "a red circle [BREAK:1]", case).picture
    assert np.array_equal(padded, draw(tandem, "a red circle BREAK", case).picture)


def test_variations_share_a_seed_and_count_up_their_own(tandem):
    case = CASES["variation"]
    drawing = tandem.draw(case.but(variation_seed=10, count=2), "--devices=cpu")
    assert [re.findall(r"(?:Seed|Variation seed): (\d+)", text) for text in texts(tandem, drawing)] == [
        ["3", "10"],
        ["3", "11"],
    ]
    assert np.abs(drawing.pictures[1] - case.reference()).max() <= 1


def test_the_seed_chooses_and_the_choice_is_recorded(tandem, wildcards):
    case = wildcards(**{"things/Shape": b"circle\n{big|small} square\n"}).but(count=24)
    chosen = prompts(tandem, "a {red|green} __things/shape__", case)
    assert set(chosen) == {
        f"a {colour} {shape}" for colour in ("red", "green") for shape in ("circle", "big square", "small square")
    }
    lone = case.but(count=1, seed=7 + 5)
    assert np.array_equal(draw(tandem, "a {red|green} __shape__", lone).picture, draw(tandem, chosen[5], lone).picture)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf# colours\r\n\r\n  ros\xc3\xa9 \r\n#blue\r\n",
        "# colours\rros\u00e9\r".encode("utf-16"),
        b"ros\xc3\xa9",
    ],
    ids=["Windows", "UTF-16", "no last newline"],
)
def test_a_file_reads_however_it_was_saved(tandem, wildcards, content):
    assert set(prompts(tandem, "__colour__", wildcards(colour=content).but(count=6))) == {"ros\u00e9"}


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("__itself__", "does a wildcard name itself?"),
        ("__doubling0__", "more than 2000 choices"),
        ("__empty__", "nothing to choose from"),
        ("__latin__", "latin.txt:2: it is not valid UTF-8"),
        ("__itslef__", "did you mean 'itself'"),
        ("__../secret__", "there is no wildcard"),
        ("{2$$a|b|c}", "several at once"),
        ("[a:b:c:0.5]", "more than two colons"),
        (" ".join(f"[{'|'.join('abcdefg'[:n])}]" for n in (3, 5, 7)), "more than 64 different prompts"),
    ],
)
def test_what_cannot_be_followed_is_refused(tandem, wildcards, prompt, message):
    doubling = {f"doubling{i}": f"{{|}}__doubling{i + 1}__ __doubling{i + 1}__".encode() for i in range(20)}
    case = wildcards(itself=b"a __itself__", empty=b"# none\n", latin=b"red\nros\xe9", **doubling, doubling20=b"{|}")
    (tandem.folder / "models/secret.txt").write_text("secret")
    assert message in tandem.error(prompt, *case.but(steps=200).arguments()[1:])
