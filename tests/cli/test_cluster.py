"""A server and its workers: who takes which job, and what clients see of it."""

import shutil
import signal

import pytest
from checkpoints import DATA, MINIATURE, VAE
from clusters import ORDERS, Cluster
from pictures import SERIES
from program import CPU
from serving import ENDLESS, JOBS, SMALL, encoded, pixels, request_for, until

SLOW = SMALL | {"steps": 40}


@pytest.fixture(scope="module")
def shared(tmp_path_factory, adapters):
    """A server and a worker that have the same files under different names."""
    folder = tmp_path_factory.mktemp("shared")
    for target, ours, theirs in [
        (DATA / "second", "checkpoints/second", "checkpoints/zweite"),
        (DATA / "loras/kohya.safetensors", "loras/ink.safetensors", "Lora/tinte.safetensors"),
        (adapters / "embeddings/greenwedge.safetensors", "embeddings/greenwedge.pt", "embeddings/keil.pt"),
        (adapters / "embeddings/sunnyback.safetensors", None, "embeddings/circle.pt"),
        (adapters / "controlnet", "controlnet/lines", "controlnet/linien"),
        (adapters / "ip/plain.safetensors", "ipadapter/likeness.safetensors", "ipadapter/bild.safetensors"),
        (adapters / "ip/image_encoder", "clip_vision/vit", "ipadapter/image_encoder"),
        (adapters / "instantid", "instantid/faces", "instantid/gesichter"),
    ]:
        for link in [folder / "theirs" / theirs] + ([folder / "ours" / ours] if ours else []):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
    (folder / "ours/checkpoints/second.tandem.json").write_text('{"steps": 3}')
    (folder / "theirs/checkpoints/zweite.tandem.json").write_text('{"steps": 4, "guidance": 1}')
    with Cluster(folder) as cluster:
        cluster.serve(f"--models-dir={folder / 'ours'}")
        cluster.join("far", f"--models-dir={folder / 'theirs'}", "--slices=cpu:2")
        cluster.wait_for("far")
        yield cluster


def test_requests_at_once_each_match_diffusers(shared):
    """The worker's own embedding for the word "circle" has no say."""
    ids = [shared.server.submit(request_for(case)) for case in SERIES]
    for id, case in zip(ids, SERIES, strict=True):
        CPU.assert_matches_diffusers(*shared.server.pictures(id), case)


@pytest.mark.parametrize(
    ("name", "names"),
    [
        ("inpaint", {}),
        ("embedding", {"embedding": None}),
        ("embedding", {"embedding": "greenwedge"}),
        ("controlnet", {"controlnet": "lines"}),
        ("ip", {"ip-adapter": "likeness"}),
        ("instantid-photo", {"instantid": None}),
    ],
)
def test_adapters_are_found_by_content(shared, features, name, names):
    features[name].assert_drawn(shared.server.draw(request_for(features[name], **names)), CPU)


def test_a_lora_in_the_prompt_is_found_by_content(shared, tandem):
    prompt = "a red circle <lora:ink:0.8>"
    options = ["--model=miniature", f"--models-dir={shared.folder / 'ours'}", "--size=64x64", "--steps=2", "--seed=7"]
    expected = tandem.generate(prompt, *options, CPU.single).picture
    CPU.assert_plans_agree(shared.server.draw(SMALL | {"prompt": prompt}), expected)


def test_a_model_has_the_servers_name_and_defaults(shared):
    (image,) = shared.server.ended(shared.server.submit(SMALL | {"model": "second", "steps": None}))["images"]
    assert (image["model"], image["request"]["steps"], image["request"]["guidance"]) == ("second", 3, 7.5)


def test_the_other_apis_work(shared):
    reply = shared.server.post("/sdapi/v1/txt2img", {"prompt": "très 中", "width": 64, "height": 64, "steps": 2})
    assert pixels(reply["images"][0]).shape == (64, 64, 3)
    reply = shared.server.post("/v1/images/generations", {"prompt": "a circle", "size": "64x64", "steps": 2})
    assert pixels(reply["data"][0]["b64_json"]).shape == (64, 64, 3)


def test_a_jobs_own_fault_fails_it(shared):
    job = shared.server.ended(shared.server.submit(SMALL | {"face": encoded(DATA / "faces/nobody.png")}))
    assert job["error"]["code"] == "no_face"


def test_progress_shows_and_cancelling_frees_the_worker(shared):
    server = shared.server
    with server.events() as events:
        id = server.submit(ENDLESS)
        progress = next(value for name, value in events if name == "progress" and "preview" in value)
    assert (progress["id"], progress["steps"]) == (id, 1000)
    assert server.job(id)["status"] == "running"
    device = until(lambda: next((each for each in server.get("/api/v1/devices")["devices"] if each["progress"]), None))
    assert (device["worker"], device["job"]) == ("far", id)
    assert b'tandem_device_up{device="1",worker="far"} 1' in server.ok("GET", "/metrics").body
    server.post(f"{JOBS}/{id}/cancel")
    until(lambda: not shared.drawing(id))
    assert shared.valkey.call("XLEN", ORDERS) == 0


def test_the_mode_reaches_the_workers(shared):
    for mode, groups in [("shard", [[0, 1]]), ("replicate", [[0]])]:
        assert shared.server.ok("PUT", "/api/v1/placement", {"mode": mode}).json["plan"]["groups"] == groups
        assert len(shared.server.ended(shared.server.submit(SMALL))["images"][0]["devices"]) == len(groups[0])


def test_unloading_reaches_the_workers(shared):
    shared.server.post("/sdapi/v1/unload-checkpoint")
    assert shared.workers() == {"far": "unloaded"}
    assert shared.makers(shared.server.submit(SMALL)) == ["far"]


def test_jobs_wait_for_a_worker_and_the_server_opens_no_device(cluster):
    server = cluster.serve()
    id = server.submit(SMALL)
    assert server.call("GET", "/healthz").status == 503
    assert server.call("POST", "/api/v1/plan", SMALL).error[:2] == (503, "unavailable")
    cluster.join("late")
    assert cluster.makers(id) == ["late"]
    assert server.call("GET", "/healthz").status == 200
    assert server.engines() == []


def test_a_server_with_devices_is_a_worker_too_and_nobody_idles(cluster):
    server = cluster.serve("--name=near", devices="cpu")
    cluster.join("far")
    cluster.wait_for("near", "far")
    first = server.running(server.submit(ENDLESS | {"count": 1}))
    (busy,) = until(lambda: cluster.drawing(first))
    # Whichever is free takes the next image, however long the other needs.
    assert {maker for _ in range(4) for maker in cluster.makers(server.submit(SMALL))} == {"near", "far"} - {busy}
    server.post(f"{JOBS}/{first}/cancel")
    assert set(cluster.makers(server.submit(SLOW | {"count": 6}))) == {"near", "far"}


def test_one_clients_many_images_do_not_starve_anothers_one(cluster):
    server = cluster.serve()
    many = server.submit(SMALL | {"count": 40})
    one = server.submit(SMALL, {"X-Client-Id": "another"})
    cluster.join("only")
    server.ended(many)
    made = sorted(server.data.glob("images/*/*.png"), key=lambda path: path.stat().st_mtime_ns)
    assert [path.parent.name for path in made].index(one) < 4


def test_a_model_of_the_same_name_and_size_is_not_the_same_model(cluster, tmp_path):
    other = shutil.copytree(MINIATURE, tmp_path / "miniature", copy_function=shutil.copyfile)
    content = bytearray((other / VAE).read_bytes())
    content[-2] ^= 1
    (other / VAE).write_bytes(content)
    server = cluster.serve()
    cluster.join("wrong", f"--model={other}")
    error = server.ended(server.submit(SMALL))["error"]
    assert error["code"] == "unknown_model"
    assert "'wrong' says: it has no model with the content of 'miniature'" in error["message"]
    cluster.join("right")
    cluster.wait_for("wrong", "right")
    assert set(cluster.makers(server.submit(SMALL | {"count": 12}))) == {"right"}


def test_a_worker_leaves_what_it_cannot_fit(cluster):
    large = SMALL | {"size": "512x512", "steps": 1}
    server = cluster.serve()
    cluster.join("small", "--slices=cpu:1", "--max-memory=9MiB")
    cluster.wait_for("small")
    assert not server.post("/api/v1/plan", large)["fits"]
    assert server.ended(server.submit(large))["error"]["code"] == "does_not_fit"

    roomy = cluster.join("roomy")
    cluster.wait_for("small", "roomy")
    assert server.post("/api/v1/plan", large)["fits"]
    assert cluster.makers(server.submit(large | {"count": 2})) == ["roomy"] * 2

    # While the one that could make it may come back, the job waits, and holds up no other.
    roomy.process.send_signal(signal.SIGTERM)
    cluster.wait_for("small")
    waiting = server.submit(large | {"count": 50})
    assert cluster.makers(server.submit(SMALL | {"count": 8})) == ["small"] * 8
    assert server.job(waiting)["status"] == "queued"
    assert cluster.valkey.call("XLEN", ORDERS) < 8
    roomy.start()
    until(lambda: server.job(waiting)["images"])


def test_a_worker_that_returns_is_not_waited_for_and_stranded_jobs_hold_up_none(cluster, models_dir):
    server = cluster.serve(f"--models-dir={models_dir}")
    cluster.join("steady")
    away = cluster.join("away")
    cluster.wait_for("steady", "away")
    away.process.send_signal(signal.SIGTERM)
    cluster.wait_for("steady")
    stranded = [server.submit(SMALL | {"model": "second", "count": 4}) for _ in range(10)]
    until(lambda: all(f"Job {id} waits for a worker" in server.log.read_text() for id in stranded))
    assert cluster.makers(server.submit(SMALL)) == ["steady"]
    away.start()
    assert {server.ended(id)["error"]["code"] for id in stranded} == {"unknown_model"}


def test_one_workers_trouble_fails_no_job_but_a_bad_request_does(cluster, models_dir):
    models, only_the_miniatures = f"--models-dir={models_dir}", "text_encoder_2.text_model.encoder.layers.3"
    server = cluster.serve(models)
    cluster.join("sound", models)
    broken = cluster.join("broken", models, f'--device-map={{"": 0, "{only_the_miniatures}": 0}}')
    cluster.wait_for("sound", "broken")
    assert cluster.makers(server.submit(SMALL | {"model": "second", "count": 8})) == ["sound"] * 8
    assert only_the_miniatures in broken.log.read_text()
    error = server.ended(server.submit(SMALL | {"clip_skip": 11}))["error"]
    assert (error["code"], "says" in error["message"]) == ("invalid_request", True)


def test_only_the_files_that_are_loaded_count(cluster, tmp_path):
    for side in ("ours", "theirs"):
        shutil.copytree(DATA / "second", tmp_path / side / "checkpoints/second")
        shutil.copytree(DATA / "loras/folder", tmp_path / side / "loras/peft")
    for name in ("notes.txt", "whole.safetensors", "unet/model.onnx"):
        (tmp_path / "theirs/checkpoints/second" / name).write_text("not loaded")
    (tmp_path / "theirs/loras/peft/adapter_config.json").unlink()
    server = cluster.serve(f"--models-dir={tmp_path / 'ours'}")
    cluster.join("only", f"--models-dir={tmp_path / 'theirs'}")
    assert cluster.makers(server.submit(SMALL | {"model": "second"})) == ["only"]
    (lora,) = server.get("/api/v1/models")["loras"]
    assert server.ended(server.submit(SMALL | {"lora": lora}))["error"]["code"] == "unknown_model"


def test_a_worker_takes_its_own_mode_back(cluster):
    server = cluster.serve()
    cluster.join("only", "--slices=cpu:2", "--mode=replicate")
    cluster.wait_for("only")
    assert server.ok("PUT", "/api/v1/placement", {"mode": "shard"}).json["plan"]["groups"] == [[0, 1]]
    server.kill()
    server.start()
    cluster.wait_for("only")
    until(lambda: server.post("/api/v1/plan", SMALL)["groups"] == [[0]])
