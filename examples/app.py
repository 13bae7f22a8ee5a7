"""A Streamlit app, with the GPUs in its sidebar and a choice between load balancing and sharding.

MODEL=miniature streamlit run examples/app.py
"""

import os
from typing import Any

import streamlit as st

from tandem import Generator, StableDiffusionXLPipeline, devices

MODEL = os.environ.get("MODEL", "stabilityai/stable-diffusion-xl-base-1.0")
GIB = 1 << 30


@st.cache_resource(max_entries=1, on_release=StableDiffusionXLPipeline.close, show_spinner="Opening the model")
def load(strategy: str) -> StableDiffusionXLPipeline:
    """One for every visitor, whose calls it takes in turn. A change of strategy frees the one before."""
    mode = {"Load balancing": "replicate", "Sharding": "shard"}[strategy]
    return StableDiffusionXLPipeline.from_pretrained(MODEL, variant="fp16", mode=mode, slices=os.environ.get("SLICES"))


def list_devices() -> list[tuple[str, int, int]]:
    """Each one's name, and its free and total bytes."""
    return [(device.name, device.free_bytes, device.total_bytes) for device in devices(os.environ.get("SLICES"))]


st.set_page_config(page_title="SDXL", layout="wide")
strategy = st.sidebar.radio(
    "Strategy",
    ["Load balancing", "Sharding"],
    captions=["Each device holds the model, and makes images of its own", "Each device holds a part of the model"],
)

with st.form("request"):
    prompt = st.text_area("Prompt", "a red circle on a blue background")
    negative = st.text_input("Negative prompt")
    columns = st.columns(4)
    steps = columns[0].slider("Steps", 1, 100, 30)
    guidance = columns[1].slider("Guidance", 0.0, 20.0, 7.5, 0.5)
    count = columns[2].slider("Images", 1, 8, 2)
    seed = columns[3].number_input("Seed", 0, 2**32 - 1, 7)
    submitted = st.form_submit_button("Generate", type="primary")

if submitted:
    bar = st.progress(0.0)

    def show_progress(_pipe: object, step: int, _timestep: float, values: dict[str, Any]) -> dict[str, Any]:
        bar.progress((step + 1) / steps, f"Step {step + 1} of {steps}")
        return values

    try:
        output = load(strategy)(
            prompt,
            negative_prompt=negative or None,
            num_inference_steps=steps,
            guidance_scale=guidance,
            num_images_per_prompt=count,
            generator=[Generator("cpu").manual_seed(seed + index) for index in range(count)],
            callback_on_step_end=show_progress,
        )
        st.session_state.pictures = {f"Seed {seed + index}": image for index, image in enumerate(output.images)}
    except (RuntimeError, ValueError) as error:
        st.error(str(error))
    bar.empty()

if pictures := st.session_state.get("pictures"):
    st.image(list(pictures.values()), list(pictures), output_format="PNG")

st.sidebar.header("Devices")
for index, (name, free, total) in enumerate(list_devices()):
    st.sidebar.progress(1 - free / total, f"{index}: {name}, {free / GIB:.1f} of {total / GIB:.1f} GiB free")
