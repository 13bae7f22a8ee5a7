"""Each example runs on two CPU slices, and draws what its diffusers twin drew."""

import ast

import pytest
from comparing import assert_as_diffusers
from example_runs import EXAMPLES, run_app, run_script

PLACEMENT = ("load", "list_devices")


@pytest.fixture(autouse=True)
def slices(monkeypatch):
    monkeypatch.setenv("SLICES", "cpu:2")


@pytest.mark.parametrize("name", ["device_map", "instantid", "load_balancer"])
def test_script(world, tmp_path, name):
    assert_as_diffusers(run_script(name, "", "miniature", world.adapters, tmp_path), f"example_{name}")


@pytest.mark.parametrize("strategy", ["Load balancing", "Sharding"])
def test_app(strategy):
    pytest.importorskip("streamlit", reason="tools/test-app runs it")
    page = run_app("", "miniature", strategy)
    assert_as_diffusers(list(page.session_state.pictures.values()), "example_app")
    assert [bar.proto.text[:2] for bar in page.sidebar.get("progress")] == ["0:", "1:"]


@pytest.mark.parametrize("twin", sorted(EXAMPLES.glob("*_diffusers.py")), ids=lambda file: file.stem)
def test_a_twin_differs_only_in_imports_and_placement(twin):
    def rest(file):
        _docstring, *statements = ast.parse(file.read_text()).body
        return [
            ast.unparse(each)
            for each in statements
            if not isinstance(each, ast.Import | ast.ImportFrom) and getattr(each, "name", "") not in PLACEMENT
        ]

    assert rest(twin) == rest(twin.with_name(twin.name.replace("_diffusers", ""))) != []
