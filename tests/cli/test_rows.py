"""Devices that each take a band of the image draw what one device draws, on every mesh and in every precision."""

import json

import numpy as np
import pytest
from pictures import CASES, QUICK, SERIES

# Its latents have 25 rows, then 13 and then 7. It has no reference from diffusers.
POISED = QUICK.but(size="136x200")
# That seed falls between two pictures, where fp16's rounding decides even on one device.
ODD = POISED.but(seed=POISED.options["seed"] + 1)


def mesh_map(cfg=1, rows=1, stages=1):
    mesh = {"cfg": cfg, "rows": rows, "stages": stages}
    return mesh, json.dumps({"groups": [list(range(cfg * rows * stages))], "mesh": mesh})


@pytest.mark.parametrize(("devices", "case"), [(2, QUICK), (3, CASES["wide"]), (4, CASES["one-step"])])
def test_rows_over_every_device(tandem, processor, assert_unchanged, devices, case):
    drawing = tandem.draw(case, processor.slices(devices), "--mode=rows")
    assert drawing.groups == [list(range(devices))]
    assert drawing.meshes == [{"cfg": 1, "rows": devices, "stages": 1}]
    assert_unchanged(drawing, case)


@pytest.mark.parametrize(("devices", "case"), [(3, ODD), (3, POISED.but(precision="fp32")), (8, ODD.but(guidance=1))])
def test_odd_heights_and_more_devices_than_rows(tandem, processor, alone, devices, case):
    drawing = tandem.draw(case, processor.slices(devices), "--mode=rows")
    processor.assert_plans_agree(drawing.picture, alone(processor, case))


@pytest.mark.parametrize("sizes", [{"cfg": 2, "rows": 2}, {"rows": 2, "stages": 2}, {"cfg": 2, "stages": 2}])
def test_a_map_names_a_mesh_and_a_saved_plan_keeps_it(tandem, processor, assert_unchanged, sizes):
    mesh, device_map = mesh_map(**sizes)
    plan = tandem.plan(QUICK, processor.slices(4), "--device-map", device_map)
    assert plan["mesh"] == mesh
    drawing = tandem.draw(QUICK, processor.slices(4), "--device-map", json.dumps(plan))
    assert drawing.meshes == [mesh]
    assert_unchanged(drawing, QUICK)


def test_groups_of_bands_share_a_batch(tandem, processor, assert_unchanged):
    drawing = tandem.draw(QUICK, processor.slices(4), "--mode=rows", "--group-size=2", "--count=4")
    assert sorted({tuple(group) for group in drawing.groups}) == [(0, 1), (2, 3)]
    assert_unchanged(drawing, *SERIES[:4])


def test_bands_in_the_least_memory(tandem, processor, assert_unchanged):
    options = [processor.slices(2), "--mode=rows"]
    least = tandem.minimum_bytes(QUICK, *options)
    drawing = tandem.draw(QUICK, *options, f"--max-memory={least}")
    assert all(drawing.by_device("streamed_bytes_per_step"))
    assert max(drawing.by_device("peak_bytes")) <= least
    assert_unchanged(drawing, QUICK)


def test_one_mesh_repeats_bit_for_bit(tandem, processor):
    case = QUICK.but(sampler="euler-a", steps=3, count=2)
    first, second = (tandem.draw(case, processor.slices(3), "--mode=rows").pictures for _ in range(2))
    assert np.array_equal(first, second)


def test_a_plan_says_what_link_it_assumed(tandem):
    options = ["--model=miniature", "--hardware=2x3060", "--link-limit=6GB/s"]
    assert "Estimated rates, with a link of 6 GB/s assumed" in tandem.run("plan", *options).stdout
    devices = json.loads(tandem.run("plan", *options, "--json").stdout)["devices"]
    assert [(each["link_bytes_per_second"], each["rates_are_estimates"]) for each in devices] == [(6e9, True)] * 2
    assert "Measured rates" in tandem.run("plan", "--model=miniature", "--slices=cpu:2").stdout
