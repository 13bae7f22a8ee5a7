"""Calls from many threads, and the ways in which they end."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from comparing import ENDLESS, TINY, assert_agree, run_python, start_python
from scripts import CIRCLE, DATA, SQUARE

import tandem

PRELUDE = """
import os, signal, threading, tandem
from concurrent.futures import ThreadPoolExecutor
from comparing import ENDLESS, TINY

pipe = tandem.StableDiffusionXLPipeline.from_pretrained("miniature", slices="cpu:2", mode="replicate")
begun = threading.Event()
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.

def endless(_=None, **changes):
    def tell(*_):
        if not begun.is_set():
            begun.set()
            print("drawing", flush=True)
    return pipe("a", **ENDLESS | {"num_images_per_prompt": 1} | changes, callback_on_step_end=tell)
"""


@pytest.fixture
def replicas():
    with tandem.StableDiffusionXLPipeline.from_pretrained("miniature", slices="cpu:2", mode="replicate") as pipe:
        yield pipe


def test_calls_at_once_use_every_device_and_each_agrees_with_its_lone_run(pipe, replicas):
    def draw(pipeline, index):
        steps, side = 3 + index % 3, 128 + 8 * (index % 2)
        return pipeline([CIRCLE, SQUARE][index % 2], seed=index, num_inference_steps=steps, width=side, height=128)

    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(draw, [replicas] * 12, range(12)))
    assert {tuple(output.devices[0]) for output in outputs} == {(0,), (1,)}
    for index, output in enumerate(outputs):
        assert_agree(output.images[0], draw(pipe, index).images[0])


def test_a_long_call_holds_up_neither_python_nor_a_short_one_and_closing_ends_it(replicas):
    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(replicas, CIRCLE, **TINY | {"num_images_per_prompt": 10_000, "num_inference_steps": 20})
        while not replicas._calls and not long.done():
            time.sleep(0.01)
        with pytest.raises(tandem.InputError, match="none"):
            replicas(CIRCLE, refiner="/none", **TINY)
        assert replicas(CIRCLE, seed=3, **TINY).seeds == [3]
        replicas.close()
        assert isinstance(long.exception(), tandem.Cancelled)
    assert replicas(CIRCLE, **TINY).images[0].size == (64, 64)


def test_a_callback_may_close_its_pipeline(replicas):
    with pytest.raises(tandem.Cancelled):
        replicas(CIRCLE, **ENDLESS | {"num_images_per_prompt": 1}, callback_on_step_end=lambda pipe, *_: pipe.close())


def interrupted(code):
    with start_python(PRELUDE + code) as process:
        try:
            assert process.stdout.readline() == "drawing\n", process.stderr.read()
            process.send_signal(signal.SIGINT)
            stdout, stderr = process.communicate(timeout=300)
        finally:
            process.kill()
    assert process.returncode == 0, stderr
    return stdout.replace("drawing\n", "")


def test_ctrl_c_stops_a_call_and_the_pipeline_goes_on():
    code = "try:\n  endless()\nexcept KeyboardInterrupt:\n  print(pipe('a', seed=5, **TINY).seeds)"
    assert interrupted(code) == "[5]\n"


def test_ctrl_c_stops_the_calls_of_other_threads():
    code = """
try:
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(endless) for _ in range(4)]
        futures[0].result()
except KeyboardInterrupt:
    print({type(future.exception()).__name__ for future in futures})
"""
    assert interrupted(code) == "{'KeyboardInterrupt'}\n"


def test_a_program_that_handles_ctrl_c_keeps_its_calls():
    code = """
caught = threading.Event()
signal.signal(signal.SIGINT, lambda *_: caught.set())
def wait_for_it(_pipe, step, *_):
    if step == 0:
        print("drawing", flush=True)
        caught.wait()
with ThreadPoolExecutor(1) as pool:
    print(pool.submit(pipe, "a", seed=5, width=64, height=64, callback_on_step_end=wait_for_it).result().seeds)
"""
    assert interrupted(code) == "[5]\n"


def test_python_exits_cleanly_under_a_daemons_call():
    assert run_python(PRELUDE + "threading.Thread(target=endless, daemon=True).start(); begun.wait()") == "drawing\n"


def test_python_exits_cleanly_under_a_daemons_load():
    code = """
def load():
    while True:
        tandem.StableDiffusionXLPipeline.from_pretrained("miniature")
        begun.set()
threading.Thread(target=load, daemon=True).start()
begun.wait()
"""
    assert run_python(PRELUDE + code) == ""


def test_a_callback_cancels_a_call_whose_devices_have_finished(replicas):
    def cancel_late(pipe, *_):
        pipe(CIRCLE, **TINY | {"num_inference_steps": 50})
        pipe.cancel()

    with pytest.raises(tandem.Cancelled):
        replicas(CIRCLE, **TINY, callback_on_step_end=cancel_late)


def test_loras_that_load_at_once_are_all_kept(replicas):
    names = list("abcdefgh")
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: replicas.load_lora_weights(DATA / "loras/kohya.safetensors", name), names))
    replicas.set_adapters(names)
    assert replicas.get_active_adapters() == names


def test_a_fork_is_refused_and_does_not_hang():
    code = """
pipe("a", **TINY)
if os.fork() == 0:
    try:
        pipe("a", **TINY)
    except tandem.Error as error:
        print(error)
    raise SystemExit
assert os.wait()[1] == 0
pipe("a", **TINY)
"""
    assert "spawn" in run_python(PRELUDE + code)
