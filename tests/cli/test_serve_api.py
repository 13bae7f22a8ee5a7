"""The server's own API: jobs, their pictures, events and placement."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from checkpoints import DATA, VAE, outside_file, read_tensors, write_tensors
from features import FACES, INPUTS
from pictures import QUICK, SERIES
from PIL import Image
from program import CPU
from serving import ENDLESS, JOBS, PICTURES, SMALL, Server, encoded, form, pixels, request_for, until


def test_requests_at_once_each_match_diffusers(server):
    with ThreadPoolExecutor() as pool:
        pictures = pool.map(lambda case: server.draw(request_for(case)), SERIES)
        for picture, case in zip(pictures, SERIES, strict=True):
            CPU.assert_matches_diffusers(picture, case)


@pytest.mark.parametrize(
    ("name", "names"),
    [
        ("inpaint", {}),
        ("controlnet", {"controlnet": "lines"}),
        ("ip", {"ip-adapter": "likeness"}),
        ("instantid-photo", {"instantid": None}),
    ],
)
def test_features_by_name_and_their_uploads_go(server, features, name, names):
    features[name].assert_drawn(server.draw(request_for(features[name], **names)), CPU)
    until(lambda: not any((server.data / "uploads").iterdir()))


def test_multipart(server, features):
    case = features["inpaint"]
    parts = [(key, Path(value).read_bytes() if key in PICTURES else value) for key, value in case.options.items()]
    job = server.post(JOBS, **form(("request", json.dumps({"prompt": case.prompt})), *parts))
    case.assert_drawn(*server.pictures(job["id"]), CPU)


def test_a_count_numbers_its_seeds_and_a_missing_seed_is_fixed_at_once(server):
    reply = server.call("POST", JOBS, SMALL | {"seed": None, "count": 3})
    first = reply.json["request"]["seed"]
    assert (reply.status, reply.headers["Location"]) == (202, f"{JOBS}/{reply.json['id']}")
    assert [image["seed"] for image in server.ended(reply.json["id"])["images"]] == [first, first + 1, first + 2]


@pytest.mark.parametrize("format", ["png", "jpeg", "webp"])
def test_each_format_carries_its_settings(server, format):
    job = server.post(JOBS + "?wait=100", SMALL | {"format": format, "prompt": "très 中", "sampler": "Euler a"})
    (image,) = job["images"]
    reply = server.ok("GET", image["url"])
    assert (
        reply.headers["Content-Type"] == Image.open(io.BytesIO(reply.body)).get_format_mimetype() == f"image/{format}"
    )
    read = server.post("/api/v1/parameters", reply.body)["request"]
    assert read.items() <= image["request"].items()
    assert {"prompt", "seed", "sampler", "steps", "size", "guidance", "rng"} <= read.keys()
    assert pixels(server.ok("GET", image["url"] + "?width=16").body).shape == (16, 16, 3)


@pytest.mark.parametrize("name", ["automatic1111_cropped.png", "automatic1111_cropped.jpg"])
def test_a1111s_own_settings_are_read(server, name):
    read = server.post("/api/v1/parameters", outside_file(f"known/{name}").read_bytes())
    request = read["request"]
    assert read["text"].startswith(f"{request['prompt']}\nNegative prompt: {request['negative']}\n")
    assert f"Seed: {request['seed']}, Size: {request['size']}," in read["text"]


def test_a_jpeg_is_made_even_if_its_settings_do_not_fit_in_it(server):
    longest = "a" + " " * 16382 + "b"
    assert server.draw(SMALL | {"format": "jpeg", "prompt": longest, "negative": longest}).shape == (64, 64, 3)


def test_an_idempotency_key_gives_one_job(server):
    key = {"Idempotency-Key": "once"}
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(lambda _: server.submit(SMALL | {"seed": -1}, key), range(6)))) == 1
    assert server.call("POST", JOBS, SMALL, key).error[:2] == (409, "idempotency_key_reused")


def test_events_tell_a_jobs_life(server):
    with server.events() as events:
        assert next(events) == ("resync", {})
        id = server.submit(SMALL | {"steps": 6, "size": "256x256"})
        statuses, progress = [], []
        while "done" not in statuses:
            name, value = next(events)
            if value.get("id") == id:
                statuses += [value["status"]] if name == "job" else []
                progress += [value] if name == "progress" else []
    assert statuses == ["queued", "running", "done"]
    assert [value["done"] for value in progress] == [0, 1, 2, 3, 4, 6]
    strongest = pixels(progress[4]["preview"].partition(",")[2]).argmax(axis=2)
    assert (strongest[16, 16], strongest[1, 1]) == (0, 2), "red on blue"


def test_delete_cancels_and_then_removes(server):
    id = server.running(server.submit(ENDLESS))
    assert id in [device["job"] for device in server.get("/api/v1/devices")["devices"]]
    assert server.ok("DELETE", f"{JOBS}/{id}").json["status"] == "cancelled"
    until(lambda: not any(device["job"] for device in server.get("/api/v1/devices")["devices"]))

    done = server.ended(server.submit(SMALL))["id"]
    assert server.post(f"{JOBS}/{done}/cancel")["status"] == "done"
    assert (server.data / "images" / done).exists()
    assert server.call("DELETE", f"{JOBS}/{done}").status == 204
    assert server.call("GET", f"{JOBS}/{done}").error[:2] == (404, "not_found")
    assert not (server.data / "images" / done).exists()


def test_history_is_paged_and_filtered(tmp_path):
    with Server(tmp_path) as server, server.paused():
        ids = [server.submit(SMALL) for _ in range(5)]
        server.post(f"{JOBS}/{ids[3]}/cancel")
        first = server.get(JOBS + "?limit=3")
        rest = server.get(f"{JOBS}?limit=2&before={first['next']}")
        assert [job["id"] for job in first["jobs"] + rest["jobs"]] == ids[::-1]
        assert rest["next"] is None
        assert [job["id"] for job in server.get(JOBS + "?status=cancelled,failed")["jobs"]] == [ids[3]]


def test_a_photo_without_a_face_has_a_code_of_its_own(server):
    job = server.ended(server.submit(SMALL | {"face": encoded(FACES / "nobody.png")}))
    assert (job["status"], job["error"]["code"]) == ("failed", "no_face")


def test_models_are_found_live_and_switching_leaves_nothing(server, models_dir):
    before = server.draw(SMALL)
    assert server.call("POST", JOBS, SMALL | {"lora": "late"}).error[:2] == (400, "unknown_model")
    (models_dir / "models/loras/late.safetensors").symlink_to(DATA / "loras/loha.safetensors")
    assert "late" in server.get("/api/v1/models")["loras"]
    assert (server.draw(SMALL | {"lora": "late"}) != before).any()
    assert server.ended(server.submit(SMALL | {"model": "second"}))["images"][0]["model"] == "second"
    assert (server.draw(SMALL | {"model": "miniature"}) == before).all()


def test_a_folder_whose_weights_are_replaced_is_loaded_again(tmp_path, model):
    with Server(tmp_path, f"--model={model}") as server:
        before = server.draw(SMALL)
        tensors = read_tensors(model / VAE)
        write_tensors(model / VAE, tensors | {"decoder.conv_out.bias": tensors["decoder.conv_out.bias"] + 1})
        assert server.draw(SMALL).mean() > before.mean() + 20


def test_the_mode_changes_under_a_full_queue(tmp_path):
    with Server(tmp_path, "--mode=replicate") as server:
        id = server.submit(request_for(QUICK, count=6))
        placement = server.ok("PUT", "/api/v1/placement", {"mode": "shard"}).json
        assert (placement["mode"], placement["plan"]["groups"]) == ("shard", [[0, 1]])
        for picture, case in zip(server.pictures(id), SERIES, strict=True):
            CPU.assert_matches_diffusers(picture, case)
        assert server.job(id)["images"][-1]["devices"] == [0, 1]
        assert server.get("/api/v1/placement")["plan"]["strategy"] == "interleaved"


def test_replicas_share_a_queue(tmp_path):
    with Server(tmp_path, "--mode=replicate") as server:
        images = server.ended(server.submit(SMALL | {"count": 12, "steps": 20}))["images"]
        assert {tuple(image["devices"]) for image in images} == {(0,), (1,)}


def test_a_size_that_cannot_fit_is_known_beforehand(tmp_path):
    with Server(tmp_path, "--max-memory=12MiB") as server:
        large = SMALL | {"size": "2048x2048"}
        refusal = server.post("/api/v1/plan", large)
        assert not refusal["fits"]
        assert server.post("/api/v1/plan", {"size": refusal["largest_size"]})["fits"]
        assert server.ended(server.submit(large))["error"]["code"] == "does_not_fit"


def test_the_command_line_gives_defaults(tmp_path, features):
    with Server(tmp_path, "--steps=1", "--size=64x72", f"--vae={features['vae'].options['vae']}") as server:
        request = server.ended(server.submit({"prompt": "a", "image": encoded(INPUTS / "photo.png"), "strength": 1}))
        assert {"steps": 1, "vae": "vae"}.items() <= request["images"][0]["request"].items()
        assert server.ended(server.submit({"prompt": "a"}))["images"][0]["request"]["size"] == "64x72"


def test_metrics_and_the_log_count_each_job(tmp_path):
    with Server(tmp_path) as server:
        id = server.ended(server.submit(SMALL | {"count": 2}))["id"]
        lines = server.ok("GET", "/metrics").body.decode().splitlines()
        assert {'tandem_jobs_total{status="done"} 1', "tandem_image_seconds_count 2", "tandem_engine_up 1"} <= set(
            lines
        )
        assert server.log.read_text().count(f"Job {id} done: 2 of 2 images") == 1


def test_the_description_has_every_field(server):
    fields = server.get("/openapi.json")["components"]["schemas"]["Request"]["properties"]
    assert fields["steps"]["type"] == "integer"
    assert fields["controlnet"]["items"]["properties"]["image"]["contentEncoding"] == "base64"
