"""schemathesis draws calls from /openapi.json: none may give a 5xx, and every reply must be as described."""

import subprocess
import sys
from pathlib import Path

import pytest
from serving import Server

pytest.importorskip("schemathesis")

CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"


def test_no_call_breaks_the_server(tmp_path):
    # Jobs may be huge, so the engine gets too little memory for them, and they fail at once.
    with Server(tmp_path, "--max-memory=1MiB", "--max-queue=100000") as server:
        command = [Path(sys.executable).with_name("schemathesis"), "run", server.url + "/openapi.json"]
        command += [f"--checks={CHECKS}", "--exclude-path=/api/v1/events", "--max-examples=50", "--seed=1"]
        assert subprocess.run(command, cwd=tmp_path, check=False).returncode == 0
        assert b"tandem_engine_restarts_total 0" in server.ok("GET", "/metrics").body
