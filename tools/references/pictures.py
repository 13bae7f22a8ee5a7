"""Write tests/data/pictures: what diffusers draws in fp32, and cases.json, which says how to ask Tandem for the same.

python tools/references/pictures.py
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from clip_tokenizers import PADDING, clip_merges, write_tokenizers
from diffusers import EulerAncestralDiscreteScheduler, EulerDiscreteScheduler, StableDiffusionXLPipeline
from folders import DATA, MODELS, NETWORKS, load_network
from PIL import Image
from transformers import CLIPTokenizer

type Case = dict[str, Any]

SAMPLERS = {"euler": EulerDiscreteScheduler, "euler-a": EulerAncestralDiscreteScheduler}
SCHEDULES = {"karras": {"use_karras_sigmas": True}}
CHUNK = 75
COMMA_BACKTRACK = 20
CIRCLE = "a red circle on a blue background"
SQUARE = "a yellow square on a purple background"
LIGHTHOUSE = "a picture of the lighthouse, storm over the sea!"
LONG = (
    "a plain flat drawing, seen from the front, with nothing else in it, " * 6 + "a green cross on a white background"
)


def case(name: str, prompt: str, model: str = "miniature", **options: str | float) -> Case:
    defaults = {"size": "256x256", "steps": 10, "guidance": 7.5, "seed": 7}
    return {"name": name, "model": model, "prompt": prompt, "options": defaults | options}


CASES = [
    case("default", CIRCLE, steps=30),
    *(case(f"quick-{i}", SQUARE, size="128x128", steps=6, seed=10 + i) for i in range(6)),
    *(case(f"eight-{i}", CIRCLE, size="128x128", steps=20, seed=i) for i in range(8)),
    case("negative", "a triangle on a black background", negative="red, green, blue", guidance=5, seed=1),
    case("euler-a", "a white cross on a green background", sampler="euler-a"),
    case("karras", "an orange triangle on a black background", schedule="karras", seed=3),
    case("one-step", CIRCLE, steps=1, guidance=0),
    case("wide", SQUARE, size="200x136", seed=4),
    case("tall", CIRCLE, size="800x1200", steps=2),
    case("non-ascii", "très 中 a green circle on a yellow background 🙂", seed=5),
    case("v-prediction", CIRCLE, size="128x128", steps=6) | {"scheduler_config": {"prediction_type": "v_prediction"}},
    case("long", LONG),
    # These seeds fall between two pictures: noise of fp16's size in each layer moves diffusers' own by 21 to 48 dB.
    # That makes them the sharpest tests of fp32, and no test of anything narrower.
    case("euler-a-poised", "a white cross on a green background", sampler="euler-a", seed=2) | {"needs_fp32": True},
    case("long-poised", LONG, seed=6) | {"needs_fp32": True},
    # At most other seeds, fp16 moves this small picture of noise by just over what the GPU's tests allow.
    case("second", LIGHTHOUSE, "second", size="96x96", steps=4, guidance=3, seed=11),
    case("second-euler", LIGHTHOUSE, "second", size="104x72", steps=4, guidance=3, sampler="euler", negative="red"),
]


def load_pipeline(case: Case, clip_tokenizers: Path) -> StableDiffusionXLPipeline:
    model, options = MODELS[case["model"]], case["options"]
    tokenizers = model if (model / "tokenizer").exists() else clip_tokenizers
    config = json.loads((model / "scheduler" / "scheduler_config.json").read_text()) | case.get("scheduler_config", {})
    if "schedule" in options:
        config |= SCHEDULES[options["schedule"]]
    own_sampler = next(name for name, sampler in SAMPLERS.items() if sampler.__name__ == config["_class_name"])
    pipeline = StableDiffusionXLPipeline(
        **{name: load_network(model, name) for name in NETWORKS},
        **{name: CLIPTokenizer.from_pretrained(tokenizers / name) for name in PADDING},
        scheduler=SAMPLERS[options.get("sampler", own_sampler)].from_config(config),
        force_zeros_for_empty_prompt=StableDiffusionXLPipeline.load_config(model)["force_zeros_for_empty_prompt"],
        add_watermarker=False,
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def end_of_chunk(tokenizer: Any, full: list[int], following: int) -> int:
    """Where A1111 ends a full chunk: after a comma among its last tokens, unless a comma comes next."""
    comma = tokenizer.convert_tokens_to_ids(",</w>")
    ends = [i + 1 for i in range(CHUNK - COMMA_BACKTRACK, CHUNK) if full[i] == comma]
    return ends[-1] if ends and following != comma else CHUNK


def encode_in_chunks(pipeline: StableDiffusionXLPipeline, prompt: str) -> dict[str, torch.Tensor]:
    """Encode each chunk alone and join the contexts, where diffusers would drop all but the first 75."""
    results = []
    for tokenizer, encoder in (
        (pipeline.tokenizer, pipeline.text_encoder),
        (pipeline.tokenizer_2, pipeline.text_encoder_2),
    ):
        ids = tokenizer(prompt, add_special_tokens=False, verbose=False).input_ids
        rows = []
        while ids:
            end = end_of_chunk(tokenizer, ids[:CHUNK], ids[CHUNK]) if len(ids) > CHUNK else CHUNK
            rows.append([tokenizer.bos_token_id, *ids[:end], tokenizer.eos_token_id])
            ids = ids[end:]
        padded = [row + [tokenizer.pad_token_id] * (CHUNK + 2 - len(row)) for row in rows]
        results.append(encoder(torch.tensor(padded), output_hidden_states=True))
    context = torch.cat([result.hidden_states[-2] for result in results], -1).flatten(0, 1)[None]
    # With no negative prompt, the pipeline makes zeros of the same length.
    return {"prompt_embeds": context, "pooled_prompt_embeds": results[-1].text_embeds[:1]}


def draw(pipeline: StableDiffusionXLPipeline, case: Case) -> Image.Image:
    prompt, options = case["prompt"], case["options"]
    width, height = map(int, options["size"].split("x"))
    is_long = len(pipeline.tokenizer.tokenize(prompt, verbose=False)) > CHUNK
    return pipeline(
        **(encode_in_chunks(pipeline, prompt) if is_long else {"prompt": prompt}),
        negative_prompt=options.get("negative"),
        width=width,
        height=height,
        num_inference_steps=options["steps"],
        guidance_scale=options["guidance"],
        generator=torch.Generator("cpu").manual_seed(options["seed"]),
    ).images[0]


@torch.no_grad()
def main() -> None:
    output = DATA / "pictures"
    output.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as tokenizers:
        write_tokenizers(Path(tokenizers), clip_merges())
        for case in CASES:
            draw(load_pipeline(case, Path(tokenizers)), case).save(output / f"{case['name']}.png", optimize=True)
    (output / "cases.json").write_text(json.dumps(CASES, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
