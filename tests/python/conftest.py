"""Tests of the package in build/default/python, on the CPU and its slices."""

import os

import pytest
from checkpoints import MINIATURE
from features import assemble_adapters
from scripts import World

import tandem


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    """Cuts the package off from the user's caches and settings, from the hub and from any GPU."""
    home = tmp_path_factory.getbasetemp() / "python-home"
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            patch.delenv(name)
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("HF_HOME", str(home / "hub"))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield home


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    adapters = assemble_adapters(tmp_path_factory.mktemp("world") / "adapters")
    return World(tandem, tandem.Generator, "float32", MINIATURE, adapters)


@pytest.fixture(scope="module")
def pipe(world, home):
    """One that a module's tests share, so they leave it as they found it."""
    with world.load() as shared:
        yield shared
