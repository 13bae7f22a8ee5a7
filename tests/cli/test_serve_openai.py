"""OpenAI's API, over plain HTTP. tests/clients does the same through its package."""

import numpy as np
import pytest
from pictures import QUICK, SERIES
from program import CPU
from serving import SMALL, form, pixels, png_of

GENERATIONS = "/v1/images/generations"


def drawn(server, body):
    (image,) = server.post(GENERATIONS, SMALL | body)["data"]
    return pixels(image["b64_json"])


def test_generations(server):
    body = {"model": "dall-e-2", "n": 2, "quality": "hd", "response_format": "b64_json", "prompt": QUICK.prompt}
    data = server.post(GENERATIONS, body | QUICK.options)["data"]
    for image, case in zip(data, SERIES[:2], strict=True):
        CPU.assert_matches_diffusers(pixels(image["b64_json"]), case)
    assert server.call("POST", GENERATIONS, body | {"background": "transparent"}).error[1] == "unsupported"


@pytest.mark.parametrize("prompt", ["a poster (aspect 16:9)", "a [red|blue] BREAK {x|y} sign"])
def test_a_prompt_is_plain_text(server, prompt):
    assert (drawn(server, {"prompt": prompt}) == server.draw(SMALL | {"prompt": prompt, "literal": True})).all()


def test_a_lora_tag_still_works(server):
    expected = server.draw(SMALL | {"prompt": "a (fox:2)", "literal": True, "lora": "ink:0.8"})
    assert (drawn(server, {"prompt": "a (fox:2) <lora:ink:0.8>"}) == expected).all()


def test_only_openais_own_names_mean_the_default_model(server):
    assert server.call("POST", GENERATIONS, SMALL | {"model": "secnod"}).error[:2] == (400, "unknown_model")
    assert (drawn(server, {"model": "gpt-image-1"}) == server.draw(SMALL)).all()


def test_an_edit_repaints_what_is_transparent_and_nothing_else(server):
    photo = np.random.default_rng(1).integers(0, 256, (100, 150, 3))
    sheet = np.full((100, 150, 4), 255)
    sheet[30:70, 40:90, 3] = 0
    parts = SMALL | {"image": png_of(photo), "mask": png_of(sheet)}
    (image,) = server.post("/v1/images/edits", **form(*parts.items()))["data"]
    changed = (pixels(image["b64_json"]) != photo).any(axis=2)
    assert changed[30:70, 40:90].mean() > 0.99
    assert changed.sum() == changed[20:80, 30:100].sum()
