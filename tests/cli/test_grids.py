"""A grid writes each picture as it would be drawn alone, and one labelled sheet."""

import numpy as np
import pytest
from pictures import TINY, read_picture


def grid(tandem, *axes, options=()):
    paths = tandem.run("generate", *TINY.arguments(), *(f"--grid={axis}" for axis in axes), *options).stdout.split()
    *cells, sheet = (read_picture(tandem.folder / path) for path in sorted(paths))
    return cells, sheet


def place_of(cell, sheet):
    windows = np.lib.stride_tricks.sliding_window_view(sheet, (2, *cell.shape[1:]))[:, :, 0]
    ((top, left),) = np.argwhere((windows == cell[:2]).all(axis=(2, 3, 4)))
    assert np.array_equal(sheet[top : top + cell.shape[0], left : left + cell.shape[1]], cell)
    return top, left


def test_the_first_axis_runs_across_and_the_second_down(tandem, processor):
    cells, sheet = grid(tandem, "steps=2,3", "replace=red,green,blue", options=[processor.slices(2)])
    for index, (colour, steps) in enumerate((colour, steps) for colour in ("red", "green", "blue") for steps in (2, 3)):
        lone = tandem.generate(f"a {colour} circle", *TINY.but(steps=steps).arguments()[1:], processor.single)
        processor.assert_plans_agree(cells[index], lone.picture)
    tops, lefts = zip(*(place_of(cell, sheet) for cell in cells), strict=True)
    assert tops[0] == tops[1] < tops[2] == tops[3] < tops[4] == tops[5]
    assert lefts[0] == lefts[2] == lefts[4] < lefts[1] == lefts[3] == lefts[5]

    labels = [sheet[: tops[0], left : left + 64] for left in lefts[:2]] + [
        sheet[top : top + 64, : lefts[0]] for top in tops[::2]
    ]
    assert all(label.min() < 64 and label.mean() > 200 for label in labels)
    assert len({label.tobytes() for label in labels}) == len(labels)


def test_cells_may_differ_in_size_and_values_may_hold_commas(tandem):
    cells, sheet = grid(tandem, "Size=64x64, 96x64", 'negative="red, green",blue', "seed=1,2")
    assert [cell.shape[1] for cell in cells] == [64, 96] * 4
    assert len({place_of(cell, sheet) for cell in cells}) == 8
    assert np.array_equal(cells[4], tandem.draw(TINY.but(negative="red, green", seed=2)).picture)


def test_an_axis_may_have_a_cell_without_its_pass(tandem):
    hires = ["--hires-scale=1.5", "--hires-strength=1"]
    (latent, lanczos), _ = grid(tandem, "hires-upscaler=Latent,Lanczos", options=hires)
    assert np.array_equal(latent, tandem.draw(TINY, *hires).picture)
    assert lanczos.shape == latent.shape
    (plain,), _ = grid(tandem, "detailer=false", options=["--detailer-strength=0.5", "-o", "plain"])
    assert np.array_equal(plain, tandem.draw(TINY).picture)


def test_a_random_seed_is_the_same_in_every_cell(tandem):
    paths = tandem.run("generate", *TINY.but(seed=None).arguments(), "--grid=steps=1,1").stdout.split()
    assert np.array_equal(*(read_picture(tandem.folder / path) for path in sorted(paths)[:2]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": "steps"}, "such as steps=20,30"),
        ({"grid": "stpes=1,2"}, "did you mean 'steps'"),
        ({"grid": "steps=1,many"}, "steps many: expected a whole number"),
        ({"grid": ["steps=1,2", "steps=3"]}, "another axis"),
        ({"grid": "replace=cat,dog"}, "'cat', is in neither prompt"),
        ({"grid": "model=miniature,absent.safetensors"}, "absent.safetensors"),
        ({"grid": "steps=1,2", "count": 3}, "seed=1,2,3"),
        (
            {"grid": [f"{name}={','.join('1234567')}" for name in ("steps", "seed", "guidance")]},
            "343 pictures, and the limit is 256",
        ),
    ],
)
def test_a_bad_grid_is_refused_before_any_picture(tandem, options, message):
    assert message in tandem.error(*TINY.but(**options).arguments())
