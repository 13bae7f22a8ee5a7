"""The server outlives a fault of the GPU itself."""

import shutil

import pytest
from serving import SMALL, Server, until

LONG = SMALL | {"size": "256x256", "steps": 1000}


def test_an_illegal_address_costs_only_a_retry(tmp_path, installed, gpu):
    built, copy = installed.binary.parent.parent, tmp_path / "install"
    if not (built / "lib/libtandem-illegal-address.so").exists():
        pytest.skip("the tests' own back end is not built")
    for name, source in [("bin/tandem", "bin/tandem"), ("lib/libtandem-cuda.so", "lib/libtandem-illegal-address.so")]:
        (copy / name).parent.mkdir(parents=True)
        shutil.copy(built / source, copy / name)
    (copy / "share").symlink_to(built / "share")
    environment = {
        "TANDEM_TEST_BROKEN": str(tmp_path),
        "TANDEM_TEST_BACKEND": str(built / "lib/libtandem-cuda.so"),
        "LD_LIBRARY_PATH": str(built / "lib"),
    }

    with Server(tmp_path, "--devices=0", binary=copy / "bin/tandem", environment=environment) as server:
        expected = server.draw(LONG)
        first = server.engines()
        id = server.running(server.submit(LONG))
        (tmp_path / "now").touch()
        (picture,) = server.pictures(id)
        assert "illegal" in server.log.read_text().lower()
        assert (picture == expected).all()
        assert server.engines() != first
        until(lambda: server.call("GET", "/healthz").status == 200)
