"""The requests that features.py draws, in Tandem's option names. Paths are relative to tests/data.

`unlike` names the cases that differ from one only by lacking what it tests. `pieces` and `negative_pieces` spell out
what a prompt's syntax means, as texts with their weights, so that no parser of ours stands in the reference.
"""

from typing import Any

from pictures import CIRCLE, LONG, Case

BREAK = ("BREAK", None)
PHOTO, SKETCH, MASK = (f"features/inputs/{name}.png" for name in ("photo", "sketch", "mask"))
FACE, POSE = "features/inputs/face.json", "features/inputs/pose.json"
WEDGE, SUNNY = "adapters/embeddings/greenwedge.safetensors", "adapters/embeddings/sunnyback.safetensors"

# Much below this size the miniature paints only a background, which hides most mistakes.
CASES: dict[str, Case] = {
    "plain": {
        "name": "plain",
        "model": "miniature",
        "prompt": CIRCLE,
        "options": {"size": "192x160", "steps": 6, "guidance": 7.5},
        "unlike": [],
    }
}


def add(name: str, base: str, *also_unlike: str, **changes: Any) -> None:
    """A case that is `base` with these changes. None takes an option away."""
    own = {key: changes.pop(key) for key in ("model", "prompt", "pieces", "negative_pieces") if key in changes}
    options = CASES[base]["options"] | {key.replace("_", "-"): value for key, value in changes.items()}
    options = {key: value for key, value in options.items() if value is not None}
    CASES[name] = CASES[base] | own | {"name": name, "options": options, "unlike": [base, *also_unlike]}


# These are drawn only for other cases to be unlike.
FOILS = ["portrait", "square", "negative", "unbroken", "embedding-off", "embedding-negative-off"]

add("img2img", "plain", image=PHOTO)
add("img2img-weak", "img2img", strength=0.5)
add("img2img-full", "img2img", strength=1.0)
add("img2img-euler-a", "img2img", sampler="euler-a")
add("img2img-dpm", "img2img", sampler="dpm++2m", schedule="karras")
add("img2img-own-size", "img2img", size=None)

add("inpaint", "img2img", "img2img-full", mask=MASK, no_overlay=True)
add("inpaint-weak", "inpaint", "img2img", strength=0.75)
add("inpaint-euler-a", "inpaint", sampler="euler-a")
add("inpaint-dpm", "inpaint-weak", sampler="dpm++2m")
add("inpaint-nine", "inpaint", model="adapters/inpainting")
add("inpaint-nine-weak", "inpaint-nine", "inpaint-weak", strength=0.75, sampler="euler-a")

add("hires", "plain", hires_size="224x200")
add("hires-steps", "hires", hires_steps=8, hires_strength=0.5)
add("hires-scale", "plain", size="128x160", hires_scale=1.5, sampler="euler-a")

add("refiner", "plain", refiner="adapters/refiner", refiner_start=0.8)
add("refiner-early", "refiner", refiner_start=0.6, sampler="euler-a", negative="green")
add("refiner-dpm", "refiner", sampler="dpm++2m")
add("refiner-alone", "img2img-weak", model="adapters/refiner")

add("vae", "plain", vae="adapters/vae")
add("vae-img2img", "img2img-weak", vae="adapters/vae")

CONTROL = {"controlnet": ["adapters/controlnet"], "control_image": [SKETCH]}
add("controlnet", "plain", **CONTROL)
add("controlnet-scale", "controlnet", "plain", control_scale=[0.5])
add("controlnet-range", "controlnet", "plain", control_start=[0.1], control_end=[0.6])
add("controlnet-canny", "controlnet", "plain", control_preprocess=["canny"])
add("controlnet-canny-low", "controlnet-canny", control_preprocess=["canny:20,50"])
add("controlnet-odd", "controlnet", size="200x152")
add("controlnet-unguided", "controlnet", guidance=1)
add("controlnet-small", "controlnet", "plain", controlnet=["adapters/controlnet-small"])
add(
    "controlnet-two",
    "controlnet",
    "controlnet-small",
    controlnet=["adapters/controlnet", "adapters/controlnet-small"],
    control_image=[SKETCH, PHOTO],
    control_scale=[1.0, 0.7],
    control_start=[0.0, 0.0],
    control_end=[1.0, 0.5],
    control_preprocess=["none", "canny"],
)
add("controlnet-img2img", "img2img", **CONTROL, control_end=[0.5])
add("controlnet-inpaint", "inpaint", **CONTROL)
add("controlnet-inpaint-nine", "inpaint-nine", **CONTROL)
UNION = {"controlnet": ["adapters/union"], "control_image": [SKETCH], "control_scale": [0.6]}
add("union", "plain", **UNION, control_type=["depth"])
add("union-tile", "union", control_type=["tile"])

add("ip", "plain", ip_adapter=["adapters/ip/plain.safetensors"], ip_image=[PHOTO], ip_scale=[1.0])
add("ip-other-image", "ip", ip_image=[SKETCH])
add("ip-plus", "plain", ip_adapter=["adapters/ip/plus.bin"], ip_image=[SKETCH], ip_scale=[0.7])
add(
    "ip-both",
    "ip",
    "ip-plus",
    ip_adapter=["adapters/ip/plain.safetensors", "adapters/ip/plus.bin"],
    ip_image=[PHOTO, SKETCH],
    ip_scale=[1.0, 0.7],
)
add("ip-controlnet", "ip", "controlnet", **CONTROL)

add("instantid", "plain", instantid="adapters/instantid", face=FACE)
add("instantid-face-scale", "instantid", face_scale=0.3)
add("instantid-pose-scale", "instantid", pose_scale=0.3)
add("instantid-pose", "instantid", pose=POSE)
add("instantid-other-face", "instantid", face=POSE, pose=FACE)
add("instantid-keypoints", "instantid", keypoints=SKETCH)
add("instantid-unguided", "instantid", guidance=1)
add("portrait", "plain", size="192x256")
add("square", "plain", size="192x192")
add("instantid-photo", "portrait", instantid="adapters/instantid", face="faces/portrait.png")
add("instantid-photos", "square", instantid="adapters/instantid", face="faces/portrait.png", pose="faces/pose.png")

add(
    "weights",
    "plain",
    prompt="a ((red)) [[circle]] on a (blue (background:0.5):1.8)",
    pieces=[("a", 1), ("red", 1.1**2), ("circle", 1.1**-2), ("on a", 1), ("blue", 1.8), ("background", 0.9)],
)
add("literal", "weights", literal=True, pieces=None)
add(
    "escaped",
    "weights",
    prompt=r"a \(\(red\)\) \[\[circle\]\] on a \(blue \(background:0.5\):1.8\)",
    pieces=[(CASES["weights"]["prompt"], 1)],
)
add("negative", "plain", negative="a green square")
add(
    "negative-weights",
    "negative",
    negative="a (green:2) [square]",
    negative_pieces=[("a", 1), ("green", 2), ("square", 1 / 1.1)],
)
add(
    "unbroken",
    "negative",
    prompt="a red circle on a (blue:1.4) background",
    pieces=[("a red circle on a", 1), ("blue", 1.4), ("background", 1)],
)
add(
    "break",
    "unbroken",
    prompt="a red circle BREAK on a (blue:1.4) background",
    pieces=[("a red circle", 1), BREAK, ("on a", 1), ("blue", 1.4), ("background", 1)],
)
add("long-negative", "negative", negative=LONG)
add("clip-skip", "negative", clip_skip=3)
add("rescale", "plain", guidance_rescale=0.7)

add("embedding-off", "plain", prompt="greenwedge on a blue background")
add("embedding", "embedding-off", embedding=[WEDGE])
add("embedding-negative-off", "embedding", negative="unwanted")
add("embedding-negative", "embedding-negative-off", embedding=[WEDGE, f"{SUNNY}:unwanted"])
