"""End-to-end tests of the program that TANDEM_BIN names. `-k cuda` picks those that need a GPU."""

import functools
import shutil
from dataclasses import replace

import pytest

pytest.register_assert_rewrite("clusters", "features", "pictures", "program", "serving")

from checkpoints import MINIATURE  # noqa: E402
from clusters import Cluster  # noqa: E402
from features import assemble_adapters, read_features  # noqa: E402
from network import private_network  # noqa: E402
from program import BINARY, CPU, CUDA, Tandem, environment_in  # noqa: E402
from serving import Server, lay_out_models  # noqa: E402


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    return Tandem(BINARY, environment_in(tmp_path_factory.mktemp("home")), tmp_path_factory.mktemp("session"))


@pytest.fixture
def tandem(installed, tmp_path):
    """The program, in an empty working folder."""
    (tmp_path / "work").mkdir()
    return replace(installed, folder=tmp_path / "work")


@pytest.fixture(scope="session")
def has_gpu(installed):
    return any(device["kind"] == "cuda" for device in installed.json("devices")["devices"])


@pytest.fixture(params=["cuda"])
def gpu(has_gpu):
    if not has_gpu:
        pytest.skip("`tandem devices` lists no CUDA device")
    return CUDA


@pytest.fixture(params=["cpu", "cuda"])
def processor(request):
    if request.param == "cuda" and not request.getfixturevalue("has_gpu"):
        pytest.skip("`tandem devices` lists no CUDA device")
    return CUDA if request.param == "cuda" else CPU


@pytest.fixture(scope="session")
def alone(installed):
    """A case's picture from one uncapped device, drawn once."""
    draw = functools.cache(lambda *arguments: installed.generate(*arguments).picture)
    return lambda processor, case: draw(*case.arguments(), processor.single)


@pytest.fixture
def assert_unchanged(processor, alone):
    """Checks that a placement drew these cases as diffusers does, and as one device does."""

    def check(drawing, *cases):
        for picture, case in zip(drawing.pictures, cases, strict=True):
            processor.assert_matches_diffusers(picture, case)
            processor.assert_plans_agree(picture, alone(processor, case))

    return check


@pytest.fixture(scope="session")
def adapters(tmp_path_factory):
    """The folder tests/data/adapters with every network made whole. Tests only read it."""
    return assemble_adapters(tmp_path_factory.mktemp("assembled") / "adapters")


@pytest.fixture(scope="session")
def features(adapters):
    """The cases of tests/data/features, by name."""
    return read_features(adapters)


@pytest.fixture(scope="session")
def models_dir(adapters, tmp_path_factory):
    return lay_out_models(tmp_path_factory.mktemp("models"), adapters)


@pytest.fixture(scope="module")
def server(tmp_path_factory, models_dir):
    """One that a module's tests share, so they leave it as they found it."""
    with Server(tmp_path_factory.mktemp("server"), f"--models-dir={models_dir}") as running:
        yield running


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as running:
        yield running


@pytest.fixture
def network():
    """None where the test may not make one."""
    with private_network() as made:
        yield made


@pytest.fixture
def model(tmp_path):
    """A copy of the miniature to alter."""
    return shutil.copytree(MINIATURE, tmp_path / "model", copy_function=shutil.copyfile)
