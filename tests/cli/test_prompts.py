"""Text means what its writer meant, and what a user should know of a job reaches them."""

import io

import numpy as np
import pytest
from checkpoints import DATA, read_tensors, write_tensors
from pictures import QUICK, TINY
from PIL import Image, PngImagePlugin
from program import CPU
from serving import SMALL, Server

# 72 tokens, so that a tag of four that follows would be cut.
TAGS = "red, " * 36


def restored(server, text):
    info, content = PngImagePlugin.PngInfo(), io.BytesIO()
    info.add_text("parameters", text)
    Image.new("RGB", (8, 8)).save(content, "PNG", pnginfo=info)
    return server.post("/api/v1/parameters", content.getvalue())


def test_a_long_negative_does_not_change_the_prompts_pass(tandem, processor):
    barely_guided = tandem.draw(QUICK.but(negative="ugly, " * 45, guidance=1.0001), processor.single).picture
    processor.assert_plans_agree(barely_guided, tandem.draw(QUICK.but(guidance=1), processor.single).picture)


def test_a_list_of_tags_is_cut_at_a_comma_unless_it_is_literal(server):
    def draw(prompt, **fields):
        return server.draw(SMALL | {"prompt": prompt} | fields)

    assert (draw(TAGS + "a big green square") == draw(TAGS + "BREAK a big green square")).all()
    assert (draw(TAGS + "a big green square", literal=True) == draw(TAGS + "a big green BREAK square")).all()


@pytest.mark.parametrize(
    ("prompt", "words"),
    [("a (red)1.3 circle", "weights after a bracket"), ("embedding:gone", "no such embedding")],
)
def test_syntax_that_is_not_followed_is_not_drawn(tandem, prompt, words):
    assert words in tandem.error(prompt, *TINY.arguments()[1:], CPU.single)


def test_a_prompts_file_may_have_comments_and_no_options(tandem):
    options = ["--prompts=prompts.txt", *TINY.arguments()[1:], CPU.single]
    (tandem.folder / "prompts.txt").write_text("# mugs\n#1 dad mug\n")
    assert len(tandem.generate(*options).pictures) == 1
    (tandem.folder / "prompts.txt").write_text("a mug\na cup --steps 4\n")
    assert "prompts.txt:2: '--steps'" in tandem.error(*options)


@pytest.mark.parametrize("weight", [0, -1])
def test_emphasis_that_cancels_a_chunk_gives_a_picture(tandem, processor, weight):
    full_chunk = f"({'red ' * 75}:{weight})"
    assert tandem.generate(full_chunk, *QUICK.arguments()[1:], processor.single).picture.std() > 0


def test_emphasis_of_a_mean_of_zero_gives_a_picture(tandem, processor, model):
    (file,) = model.glob("text_encoder/*.safetensors")
    write_tensors(file, {name: np.zeros_like(tensor) for name, tensor in read_tensors(file).items()})
    assert tandem.draw(QUICK.but(model=model), processor.single).picture.std() > 0


def test_restoring_names_what_it_left_out(server):
    reply = restored(server, "a\nSteps: 9, Sampler: DPM2 a, Seed: 1, ENSD: 31337")
    assert reply["request"]["steps"] == 9
    assert reply["warnings"] == ["left out: ENSD: 31337; Sampler: DPM2 a"]


def test_only_the_last_line_is_settings(server):
    request = restored(server, "a sign\nSteps: 999, Seed: 1\nSteps: 4, Sampler: Euler, Seed: 2")["request"]
    assert (request["prompt"], request["steps"], request["seed"]) == ("a sign\nSteps: 999, Seed: 1", 4, 2)
    assert restored(server, "Shot on a phone")["request"] is None


def test_a_picture_of_the_first_version_is_drawn_again(server):
    content = (DATA / "png-0.1.0/hires.png").read_bytes()
    expected = np.asarray(Image.open(io.BytesIO(content))).astype(np.int32)
    CPU.assert_plans_agree(server.draw(server.post("/api/v1/parameters", content)["request"]), expected)


def test_a_warning_reaches_every_api(tmp_path):
    (tmp_path / "loras").mkdir()
    stray = {"lora_te1_nowhere.lora_up.weight": np.zeros((4, 2), "<f2")}
    write_tensors(tmp_path / "loras/ink.safetensors", read_tensors(DATA / "loras/kohya.safetensors") | stray)
    prompt = {"prompt": "a <lora:ink:1>"}
    with Server(tmp_path, f"--models-dir={tmp_path}") as server:
        for reply in [
            server.ended(server.submit(SMALL | prompt | {"count": 2})),
            server.post("/v1/images/generations", SMALL | prompt),
            server.post("/sdapi/v1/txt2img", {"width": 64, "height": 64, "steps": 1} | prompt),
        ]:
            (warning,) = reply["warnings"]
            assert warning.startswith("ink.safetensors: 1 of its")
