"""A cap holds by the driver's own count. A report's `peak_bytes` comes from the plan, so it cannot show that.

In a container NVML has no figure for each process, so this reads the whole card's, and nothing else may be using it.
"""

import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pictures import QUICK

# The miniature's weights are tiny. At this size its activations are several times the CUDA context.
LARGE = QUICK.but(size="4096x4096", steps=2)
POLL_SECONDS = 0.002
MIB = 2**20


class Card:
    def __init__(self, index):
        self.nvml, self.handle = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
        assert self.nvml.nvmlInit_v2() == 0
        assert self.nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(self.handle)) == 0

    def used_bytes(self):
        memory = (ctypes.c_ulonglong * 3)()
        assert self.nvml.nvmlDeviceGetMemoryInfo(self.handle, memory) == 0
        _total, _free, used = memory
        return used

    def peak_during(self, action):
        """The most that the card held, above what it holds when idle."""
        samples, done = [self.used_bytes()], threading.Event()

        def poll():
            while not done.wait(POLL_SECONDS):
                samples.append(self.used_bytes())

        with ThreadPoolExecutor(1) as pool:
            polling = pool.submit(poll)
            try:
                action()
            finally:
                done.set()
            polling.result()
        # The first sample may still count a program that has just ended.
        return max(samples[1:]) - min(*samples, self.used_bytes())


@pytest.fixture
def card(installed, gpu):
    if int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)) > 1:
        pytest.skip("other tests may be using the card")
    index = installed.json("devices")["devices"][0]["nvidia_smi_index"]
    if index is None:
        pytest.skip("NVML does not list the card")
    return Card(index)


def test_the_driver_sees_no_more_than_the_cap(tandem, gpu, card, tmp_path):
    def peak(name, *options):
        # With an empty cache, so that tuning the kernels must keep to the cap too.
        untuned = tandem.with_environment(XDG_CACHE_HOME=str(tmp_path / name))
        seen = card.peak_during(lambda: untuned.run("generate", *LARGE.arguments(), gpu.single, *options))
        print(f"{name}: the driver saw {seen / MIB:.0f} MiB")
        return seen

    minimum, uncapped = tandem.minimum_bytes(LARGE, gpu.single), peak("uncapped")
    assert uncapped > 2 * minimum, "these caps would hold even if they were ignored"
    for cap in (minimum, (minimum + uncapped) // 2):
        assert 0 < peak(f"under {cap / MIB:.0f} MiB", f"--max-memory=0={cap}") <= cap
