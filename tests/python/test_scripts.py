"""A script draws the same pictures whether it imports diffusers or Tandem."""

import itertools

import pytest
from comparing import assert_as_diffusers, pixels
from pictures import decibels
from scripts import SCRIPTS


@pytest.mark.parametrize("name", SCRIPTS)
def test_script(world, pipe, name):
    images = SCRIPTS[name](world)
    assert_as_diffusers(images, name)
    for one, other in itertools.combinations(images, 2):
        assert one.size != other.size or decibels(pixels(one), pixels(other)) < 50, "two of its cases are alike"
