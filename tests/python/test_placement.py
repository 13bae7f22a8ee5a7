"""Devices, maps and caps, and the memory that pipelines take, share and give back."""

import json
import shutil

import pytest
from checkpoints import MINIATURE, UNET
from comparing import TINY, assert_agree, run_python
from scripts import CIRCLE, picture

import tandem
from tandem import StableDiffusionXLPipeline

MAP = {"text_encoder": 1, "text_encoder_2": "cuda:1", "unet": 0, "unet.up_blocks": 1, "unet.mid_block": "cpu", "vae": 1}


def sliced(count=2, **options):
    return StableDiffusionXLPipeline.from_pretrained("miniature", slices=f"cpu:{count}", **options)


def test_devices():
    assert [(device.id, device.kind) for device in tandem.devices("cpu:3")] == [(0, "cpu"), (1, "cpu"), (2, "cpu")]
    assert all(0 < device.free_bytes <= device.total_bytes for device in tandem.devices())


@pytest.mark.parametrize(
    ("options", "devices"),
    [
        ({"device_map": MAP}, [0, 1]),
        ({"device_map": "cuda:2"}, [2]),
        ({"device_map": "balanced", "no_split_module_classes": ["CrossAttnUpBlock2D"]}, [0, 1, 2]),
        ({"device_map": "balanced", "max_memory": {0: 0, 1: "1GiB", 2: 1 << 30, "cpu": "1GiB"}}, [1, 2]),
        ({"device_map": {"": 0, "unet": "disk"}}, [0]),
    ],
    ids=str,
)
def test_a_placement_is_followed_and_changes_no_picture(pipe, tmp_path, options, devices):
    with sliced(3, offload_folder=tmp_path, **options) as placed:
        output = placed(CIRCLE, seed=7, **TINY)
    assert sorted(output.devices[0]) == devices
    assert_agree(output.images[0], pipe(CIRCLE, seed=7, **TINY).images[0])


def test_the_map_is_shown_and_can_be_given_back():
    shown = sliced(device_map=MAP).hf_device_map
    assert (shown["unet.up_blocks"], shown["unet.mid_block"], shown["text_encoder_2"]) == (1, "cpu", 1)
    assert sliced(device_map=shown).hf_device_map == shown
    with pytest.raises(tandem.InputError, match=r"unet\.up_blocks"):
        sliced(device_map={"unet.up_block": 1})(CIRCLE, **TINY)


def test_a_map_shows_the_pipelines_own_networks(world):
    options = {"slices": "cpu:2", "device_map": {"": 0, "controlnet": 1}, "controlnet": world.controlnet()}
    pipe = tandem.AutoPipelineForInpainting.from_pretrained("miniature", **options)
    assert pipe.hf_device_map["controlnet"] == 1
    inputs = {"image": picture("photo"), "mask_image": picture("mask"), "control_image": picture("sketch")}
    assert sorted(pipe(CIRCLE, **inputs, **TINY).devices[0]) == [0, 1]


def test_to_moves_a_pipeline():
    with sliced() as pipe:
        assert [pipe.to(device)(CIRCLE, **TINY).devices for device in ("cuda:1", "cuda", 1)] == [[[1]], [[0]], [[1]]]
        for target, message in [("cuda:2", "no device"), ("mps", "mps")]:
            with pytest.raises(tandem.InputError, match=message):
                pipe.to(target)
        assert pipe.to(dtype="float32")(CIRCLE, **TINY).devices == [[1]]
    mapped = sliced(device_map="balanced")
    with pytest.raises(tandem.InputError, match="reset_device_map"):
        mapped.to("cuda:1")
    mapped.reset_device_map()
    assert mapped.to("cuda:1").plan().groups == [[1]]


def test_a_plan_needs_no_weights_and_a_refusal_says_what_would_fit(tmp_path):
    configs = shutil.copytree(MINIATURE, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    plan = tandem.plan(configs, hardware=["8GiB", "8GiB"], mode="shard")
    assert (plan.groups, set(plan.device_map.values())) == ([[0, 1]], {0, 1})
    assert all(0 < device.planned_bytes <= device.limit_bytes == 8 << 30 for device in plan.devices)

    with pytest.raises(tandem.DoesNotFit, match="needs at least") as raised:
        sliced(max_memory="1MiB")(CIRCLE, **TINY)
    assert sliced(max_memory=raised.value.minimum_bytes)(CIRCLE, **TINY).images[0].size == (64, 64)


MEMORY = """
import json, os, tandem

def held():
    # Arenas and host weights are the only private mappings that ask for huge pages. The allocator's do not.
    blocks = open("/proc/self/smaps").read().split("\\nSize:")[1:]
    flagged = [each for each in blocks if "hg" in each.partition("VmFlags:")[2].splitlines()[0].split()]
    kibibytes = sum(int(each.partition("Rss:")[2].split()[0]) for each in flagged)
    return kibibytes << 10, len(os.listdir("/proc/self/task"))

def load(device):
    return tandem.StableDiffusionXLPipeline.from_pretrained(
        "miniature", slices="cpu:2", device_map={"": device, "unet": "cpu"}
    )

seen = {"start": held()}
def note(name, pipe=None):
    if pipe:
        pipe("a", width=64, height=64, num_inference_steps=1)
    seen[name] = held()

first, twin, second = load(0), load(0), load(1)
note("loaded")
note("first", first)
note("twin", twin)
note("second", second)
twin.close()
note("twin closed")
first.close()
note("first closed", second)
del second
note("all gone")
print(json.dumps(seen))
"""


def test_pipelines_take_memory_late_share_it_and_give_it_back():
    seen = json.loads(run_python(MEMORY, NUMPY_MADVISE_HUGEPAGE="0"))
    held = {name: memory - seen["start"][0] for name, (memory, _) in seen.items()}
    print(seen)
    unet = (MINIATURE / UNET).stat().st_size
    assert seen["loaded"] == seen["start"]
    assert held["first"] > unet
    assert held["twin"] == held["first"]
    assert held["second"] - held["first"] < held["first"] - 0.9 * unet, "the second has a copy of the host's weights"
    assert held["twin closed"] == held["second"]
    assert held["first closed"] < held["second"]
    assert held["all gone"] == 0
