"""`tandem doctor` checks every device and pair, and says nothing of whose machine it is."""

import getpass
import re
import socket

from program import FAILED


def test_it_checks_each_device_and_each_pair(tandem, processor):
    report = tandem.run("doctor", processor.slices(2), "--max-memory=cpu=256MiB").stdout
    assert len(re.findall(r"ok +the kernels that it would choose: \d+ as on the CPU", report)) == 2
    assert re.findall(r"ok +copies from device (\d) to device (\d)", report) == [("0", "1"), ("1", "0")]
    assert ("mma-128x128-fp16-sums" in report) == (processor.kind == "cuda")
    assert report.endswith("It pins at least 256.0 MiB\n\nEvery check passed.\n")
    assert not {getpass.getuser(), socket.gethostname()} & set(report.split())
    assert str(tandem.folder.parent) not in report


def test_a_check_that_fails_is_an_error(tandem):
    result = tandem.run("doctor", "--slices=cpu:2", "--max-memory=1=1KiB,cpu=256MiB", status=FAILED)
    assert "FAILED its limit is too small" in result.stdout
    assert "1 of the checks failed" in result.stderr


def test_finding_no_card_is_a_failure_unless_the_cpu_was_asked_for(tandem):
    hidden = tandem.with_environment(CUDA_VISIBLE_DEVICES="")
    assert "FAILED no NVIDIA card" in hidden.run("doctor", "--max-memory=cpu=256MiB", status=FAILED).stdout
    assert "FAILED" not in hidden.run("doctor", "--devices=cpu", "--max-memory=cpu=256MiB").stdout
