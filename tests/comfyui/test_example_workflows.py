"""The examples, as ComfyUI lists and runs them. test_editor.py opens them in its editor."""

import shutil

import numpy as np
from comfy_server import node
from features import INPUTS


def read_example(comfy, name):
    """In the form of ComfyUI's API. The file has each node's widgets by position."""
    saved = comfy.call(f"/api/workflow_templates/tandem/{name}.json")
    sources = {link: [str(source), output] for link, source, output, *_ in saved["links"]}
    workflow = {}
    for each in saved["nodes"]:
        inputs = {slot["name"]: sources[slot["link"]] for slot in each["inputs"] if slot["link"]}
        values = iter(each["widgets_values"])
        for widget, (_, *settings) in comfy.inputs_of(each["type"]).items():
            if widget not in inputs:
                inputs[widget] = next(values)
            if settings and settings[0].keys() & {"control_after_generate", "image_upload"}:
                next(values)  # The editor adds a widget of its own here.
        assert list(values) == []
        workflow[str(each["id"])] = node(each["type"], **inputs)
    return workflow


def test_they_are_among_comfyuis_templates(comfy):
    assert sorted(comfy.call("/workflow_templates")["tandem"]) == ["inpainting", "text_to_image"]


def test_text_to_image(comfy, expected):
    run = comfy.finish(comfy.queue(read_example(comfy, "text_to_image")))
    np.testing.assert_array_equal(run.pictures, expected("a lighthouse on a cliff at dusk", seed=7))


def test_inpainting(comfy, expected, painted):
    with_hole, hole = painted
    shutil.copyfile(with_hole, comfy.folder / "input/example.png")
    run = comfy.finish(comfy.queue(read_example(comfy, "inpainting")))
    np.testing.assert_array_equal(run.pictures, expected("a red door", seed=7, image=INPUTS / "photo.png", mask=hole))
