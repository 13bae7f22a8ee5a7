"""The packages, installed away from the checkout. tools/test-packages runs these, and says what they need."""

import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from checkpoints import ROOT
from pictures import CASES, read_picture
from program import CPU

pytestmark = pytest.mark.skipif("TANDEM_TEST_PACKAGES" not in os.environ, reason="tools/test-packages runs it")

CASE = CASES["default"]
DRAW = f"""
import tandem
pipe = tandem.StableDiffusionXLPipeline.from_pretrained("miniature").to("cpu")
options = {CASE.options!r}
options |= dict(num_inference_steps=options.pop("steps", 30), guidance_scale=options.pop("guidance", 7.5))
if "size" in options:
    options["width"], options["height"] = map(int, options.pop("size").split("x"))
pipe({CASE.prompt!r}, **options).images[0].save("module.png")
"""
# Each is thrown in one library and caught in another, or starts one that nothing else does.
EXERCISE = f"""
for attempt in (lambda: pipe("a", width=65), lambda: pipe.load_lora_weights("/etc/passwd")):
    try:
        attempt()
    except tandem.InputError:
        continue
    raise SystemExit("no error")
assert len(tandem.find_face({str(ROOT / "tests/data/faces/portrait.png")!r}, "instantid")["kps"]) == 5
"""
TORCH = """
import torch
assert torch.nn.functional.conv2d(torch.ones(1, 8, 256, 256), torch.ones(8, 8, 3, 3)).mean() == 72
try:
    torch.ones(2) @ torch.ones(3)
except RuntimeError as error:
    assert "size" in str(error)
"""
SYSTEMS = re.compile(r"(ld-linux|lib(c|dl|gcc_s|m|mvec|pthread|resolv|rt|util)[.-])")


def run(*command, cwd=None, status=0, **variables):
    environment = {key: value for key, value in os.environ.items() if key not in ("LD_LIBRARY_PATH", "PYTHONPATH")}
    result = subprocess.run(command, cwd=cwd, env=environment | variables, capture_output=True, text=True)
    assert result.returncode == status, result.stdout[-5000:] + result.stderr[-5000:]
    return result


def make_venv(folder, variable, requirement):
    run(os.environ.get(variable, "python3"), "-m", "venv", folder)
    run(folder / "bin/pip", "install", requirement)
    return folder / "bin"


def assert_command_draws(command, folder):
    run(command, "generate", *CASE.arguments(), CPU.single, "-o", "command.png", cwd=folder)
    CPU.assert_matches_diffusers(read_picture(folder / "command.png"), CASE)


def assert_module_draws(python, folder, code=DRAW + EXERCISE, **variables):
    shutil.copytree(ROOT / "tests/data/faces/antelopev2", folder / "instantid/antelopev2")
    (folder / "instantid/ControlNetModel").mkdir()
    for name in ("ip-adapter.bin", "ControlNetModel/diffusion_pytorch_model.safetensors"):
        (folder / "instantid" / name).touch()
    result = run(python, "-c", code, cwd=folder, **variables)
    CPU.assert_matches_diffusers(read_picture(folder / "module.png"), CASE)
    return result


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    if "TANDEM_PACKAGES" in os.environ:
        return Path(os.environ["TANDEM_PACKAGES"])
    folder = tmp_path_factory.mktemp("packages")
    with tempfile.TemporaryDirectory() as clone:
        run("git", "clone", ROOT, clone)
        run("tools/setup/build", "tandem", cwd=clone)
        run("tools/wheel", "build/default", folder, cwd=clone)
        run("tools/bundle", "build/default", folder / "tandem.tar.xz", cwd=clone)
    print({file.name: file.stat().st_size for file in folder.iterdir()})
    return folder


@pytest.fixture(scope="module")
def wheel(packages):
    (file,) = packages.glob("*.whl")
    return file


@pytest.fixture(scope="module")
def beside_torch(wheel, tmp_path_factory):
    """A Python with PyTorch, and a folder apart from NVIDIA's wheels that holds ours."""
    python = os.environ.get("TANDEM_TORCH_PYTHON") or pytest.skip("TANDEM_TORCH_PYTHON is not set")
    folder = tmp_path_factory.mktemp("target")
    run(python, "-m", "pip", "install", "--no-deps", "--target", folder, wheel)
    return python, folder


def test_wheel(wheel, tmp_path):
    programs = make_venv(tmp_path / "a venv", "TANDEM_WHEEL_PYTHON", wheel)
    assert_command_draws(programs / "tandem", tmp_path)
    assert_module_draws(programs / "python", tmp_path)

    (package,) = programs.parent.glob("lib/*/site-packages/tandem")
    assert (package / "py.typed").is_file()
    for file in [*package.glob("lib/*.so*"), package / "bin/tandem"]:
        headers = run(ROOT / ".env/bin/x86_64-conda-linux-gnu-objdump", "-p", file).stdout
        needed = re.findall(r"NEEDED +(\S+)", headers)
        foreign = {name for name in needed if not SYSTEMS.match(name) and not (package / "lib" / name).exists()}
        assert foreign <= {"libcuda.so.1", "libcublasLt.so.13", "libcudnn.so.9"}, file
        # What manylinux_2_28 allows.
        assert all(int(minor) <= 28 for minor in re.findall(r" GLIBC_2\.(\d+)", headers)), file
        assert all(int(major) <= 7 for major in re.findall(r" GCC_(\d+)", headers)), file


def test_tarball(packages, tmp_path):
    with tarfile.open(packages / "tandem.tar.xz") as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    moved = (tmp_path / "unpacked").rename(tmp_path / "moved elsewhere")
    (tmp_path / "link").symlink_to(moved / "bin/tandem")
    assert_command_draws(tmp_path / "link", tmp_path)

    if shutil.which("systemd-analyze"):
        unit = (moved / "share/tandem/tandem.service").read_text().replace("/opt/tandem/bin/tandem", f"{tmp_path}/link")
        (tmp_path / "tandem.service").write_text(unit)
        assert "tandem.service" not in run("systemd-analyze", "verify", tmp_path / "tandem.service").stderr


def test_install_from_git(tmp_path):
    programs = make_venv(tmp_path / "venv", "TANDEM_SOURCE_PYTHON", f"git+file://{ROOT}")
    assert_command_draws(programs / "tandem", tmp_path)
    assert_module_draws(programs / "python", tmp_path)


@pytest.mark.parametrize(
    "parts",
    [(TORCH, DRAW, EXERCISE, TORCH), (DRAW, TORCH, EXERCISE, DRAW), ("import tandem", TORCH, DRAW, EXERCISE)],
    ids=["before", "after", "between"],
)
def test_pytorch_in_the_same_process(beside_torch, tmp_path, parts):
    python, folder = beside_torch
    assert_module_draws(python, tmp_path, "\n".join(parts), PYTHONPATH=str(folder))


def test_no_symbol_binds_across_the_runtimes(beside_torch, tmp_path):
    python, folder = beside_torch
    log = {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(tmp_path / "bindings")}
    assert_module_draws(python, tmp_path, TORCH + DRAW + EXERCISE, PYTHONPATH=str(folder), **log)
    text = "".join(file.read_text() for file in tmp_path.glob("bindings.*"))
    pairs = set(re.findall(r"binding file (\S+) \[\d+\] to (\S*lib(?:stdc\+\+|gomp)\S*) \[", text))
    assert {str(folder) in user for user, _ in pairs} == {True, False}
    assert [(user, runtime) for user, runtime in pairs if (str(folder) in user) != (str(folder) in runtime)] == []


def test_pytorchs_generators_and_types(beside_torch):
    python, folder = beside_torch
    code = """
import json, torch, tandem
pipe = tandem.StableDiffusionXLPipeline.from_pretrained("miniature", torch_dtype=torch.bfloat16)
pipe.to(torch.device("cpu"), torch.float32)
seeds = lambda generator: pipe("a", generator=generator, width=64, height=64, num_inference_steps=1).seeds[0]
generators = torch.Generator(pipe.device).manual_seed(7), torch.manual_seed(7)
print(json.dumps([[seeds(each), seeds(each), each.initial_seed()] for each in generators]))
"""
    own, shared = json.loads(run(python, "-c", code, PYTHONPATH=str(folder)).stdout)
    assert own == shared
    assert own[0] == own[2] == 7 != own[1]


@pytest.mark.parametrize(
    "code",
    [
        "import tandem; tandem.devices()",
        "import torch, tandem; tandem.devices()",
        "import atexit, tandem; atexit.register(__import__, 'torch'); tandem.devices()",
        "import _tandem_launcher, sys; sys.argv[1:] = ['devices']; _tandem_launcher.main()",
    ],
    ids=["module", "torch-first", "torch-last", "command"],
)
def test_nvidias_libraries_come_from_nvidias_wheels(beside_torch, tmp_path, code):
    """The driver is a fake that starts and then fails, which is enough for the CUDA back end to be loaded."""
    python, folder = beside_torch
    back_end = folder / "tandem/lib/libtandem-cuda.so"
    if not back_end.exists():
        pytest.skip("the wheel has no CUDA back end")
    wanted = run(ROOT / ".env/bin/x86_64-conda-linux-gnu-nm", "-Du", back_end).stdout
    bodies = dict.fromkeys(re.findall(r" (cu[A-Z]\w+)", wanted), "() { return 999; }")
    bodies |= {"cuInit": "() { return 0; }", "cuDriverGetVersion": "(int* version) { *version = 13000; return 0; }"}
    (tmp_path / "driver.c").write_text("\n".join(f"int {name}{body}" for name, body in bodies.items()))
    run(
        ROOT / ".env/bin/cc",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
        "driver.c",
        "-o",
        "libcuda.so.1",
        cwd=tmp_path,
    )

    variables = {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": f"{tmp_path}:/usr/local/cuda/lib64", "LD_DEBUG": "libs"}
    log = run(python, "-c", code, status=1, CUDA_VISIBLE_DEVICES="0", **variables).stderr
    assert "cuDeviceGetCount" in log
    loaded = re.findall(r"calling init: (\S*lib(?:cudnn|cublasLt|nvrtc)\S*)", log)
    names = [Path(file).name for file in loaded]
    assert {"libcudnn.so.9", "libcublasLt.so.13"} <= set(names)
    assert len(names) == len(set(names))
    assert all("/nvidia/" in file for file in loaded), loaded
