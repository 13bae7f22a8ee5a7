"""The server outlives a fault of the GPU itself."""

from program import with_faulty_backend
from serving import SMALL, Server, until

LONG = SMALL | {"size": "256x256", "steps": 1000}


def test_an_illegal_address_costs_only_a_retry(tmp_path, gpu):
    with Server(tmp_path, "--devices=0", **with_faulty_backend(tmp_path, "cuda", "illegal-address")) as server:
        expected = server.draw(LONG)
        first = server.engines()
        id = server.running(server.submit(LONG))
        (tmp_path / "now").touch()
        (picture,) = server.pictures(id)
        assert "illegal" in server.log.read_text().lower()
        assert (picture == expected).all()
        assert server.engines() != first
        until(lambda: server.call("GET", "/healthz").status == 200)
