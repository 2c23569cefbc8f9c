"""The wheels and an installation from git, each in a virtual environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from small_models import conv, save

import kiln

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(kiln.__file__).parents[2]
SYSTEM_LIBSTDCXX = [*Path("/usr/lib").glob("*/libstdc++.so.6"), *Path("/usr/lib64").glob("libstdc++.so.6")]
TORCH_PYTHON = Path(os.environ.get("KILN_TORCH_PYTHON", ROOT / ".env/pythons/torch/bin/python"))

pytestmark = [
    pytest.mark.skipif(not (ROOT / "scripts").exists(), reason="needs a checkout"),
    pytest.mark.xdist_group("wheels"),
]

CONV_AND_PRODUCT = """both (float[1, 64, 256, 256] x, float[512, 512] a)
    => (float[1, 64, 256, 256] y, float[512, 512] b) <int64[4] size = {64, 64, 3, 3}> {
    filter = ConstantOfShape<value = float[1] {0.01}>(size)
    y = Conv<pads = [1, 1, 1, 1]>(x, filter)
    b = MatMul(a, a)
}"""

# What a build returns must be a buffer, which a class in Python can declare only from 3.12 on.
BUILD_AND_SAVE = """
import tensorrt as trt
builder = trt.Builder(trt.Logger())
network = builder.create_network()
trt.OnnxParser(network, trt.Logger()).parse_from_file("m.onnx")
plan = builder.build_serialized_network(network, builder.create_builder_config())
engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(plan)
print(engine.get_tensor_name(1), open("built.plan", "wb").write(plan) == plan.nbytes)
"""

# Each imports a package and makes it work, on several threads where it can.
USES = {
    "kiln": """
import kiln
kiln.devices()  # without a GPU, an exception crosses from the CUDA module
y = kiln.build("m.onnx", device="cpu", knobs={"threads": 2}).run({"x": x})["y"]
assert abs(y[0, 0, 5, 5] - 0.72) < 1e-5, y
try:
    kiln.build("missing.onnx")
except kiln.Error as error:
    print(error)
""",
    "onnx": """
import onnx
onnx.checker.check_model("m.onnx", full_check=True)
""",
    "onnxruntime": """
import onnxruntime
y = onnxruntime.InferenceSession("m.onnx").run(None, {"x": x})[0]
assert abs(y[0, 0, 5, 5] - 0.72) < 1e-5, y
""",
    "torch": """
import torch
y = torch.conv2d(torch.ones(4, 8, 128, 128), torch.full((8, 8, 3, 3), 0.01))
assert abs(y[0, 0, 5, 5] - 0.72) < 1e-5, y
""",
}


def program_using(*packages):
    return "\nimport numpy\nx = numpy.ones((1, 8, 32, 32), 'f')\n" + "".join(USES[name] for name in packages)


class Venv:
    """It borrows NumPy from its Python, which keeps the tests off the network."""

    def __init__(self, folder, python=sys.executable):
        self.folder = folder
        self.run(python, "-m", "venv", "--without-pip", "venv")
        self.packages = next(folder.glob("venv/lib/*/site-packages"))
        numpy = self.run(python, "-c", "import numpy; print(numpy.__path__[0], end='')")
        (self.packages / "numpy").symlink_to(numpy)
        save(conv(8), folder / "m.onnx")

    def run(self, *command):
        variables = {
            "PATH": f"{self.folder}/venv/bin:{os.defpath}",
            "KILN_CACHE_DIR": str(self.folder / "cache"),
        }
        variables |= {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("HOME", "CCACHE", "LANG", "LC_", "ORT", "XDG"))
        }
        result = subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def install(self, *what):
        pip = [sys.executable, "-m", "pip", "--python", "venv/bin/python", "install"]
        self.run(*pip, "--no-index", "--no-deps", "--no-compile", "--no-cache-dir", *what)
        return self

    def check_the_main_job(self):
        np.save(self.folder / "x.npy", np.ones((1, 8, 32, 32), np.float32))
        self.run("kiln", "build", "m.onnx", "-o", "m.kiln", "--device", "cpu")
        self.run("kiln", "run", "m.kiln", "--device", "cpu", "--input", "x=x.npy", "--output", "y=y.npy")
        assert np.load(self.folder / "y.npy")[0, 0, 5, 5] == pytest.approx(0.72, abs=1e-5)
        assert "missing.onnx" in self.run("python", "-c", program_using("kiln"))
        assert "--max-batch" in self.run("kiln", "serve", "--help")


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    subprocess.run([sys.executable, ROOT / "scripts/wheels.py", BUILD, folder], check=True)
    return sorted(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def venv(wheels, tmp_path_factory):
    return Venv(tmp_path_factory.mktemp("venv")).install(*wheels)


def test_the_wheel_is_small_and_self_contained(wheels, venv):
    assert wheels[0].stat().st_size < 50e6
    package = venv.packages / "kiln"
    assert os.access(package / "lib/kiln-compile-helper", os.X_OK)
    binaries = [*package.glob("bin/*"), *package.glob("lib/*"), *package.glob("*.so")]
    lines = venv.run("ldd", *binaries).splitlines()
    outside = {line.split(".so")[0].strip() for line in lines if "=>" in line and str(package) not in line}
    assert outside <= {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt"}


def test_only_the_second_wheel_takes_tensorrts_names(wheels):
    def taken(wheel):
        return {name.rpartition(".data/")[2].partition("/_")[0] for name in zipfile.ZipFile(wheel).namelist()}

    assert [taken(wheel) & {"tensorrt", "scripts/trtexec"} for wheel in wheels] == [
        set(),
        {"tensorrt", "scripts/trtexec"},
    ]


def test_every_outside_package_comes_with_its_licence(venv):
    folder = next(venv.packages.glob("kiln_infer-*/licenses"))
    names = [line.split()[0] for line in (folder / "THIRD-PARTY").read_text().splitlines()]
    assert {"libgcc", "libgomp", "libstdcxx", "libprotobuf", "onednn", "nanobind"} <= set(names)
    assert [name for name in names if not any((folder / name).glob("*"))] == []
    texts = "".join(path.read_text() for path in (folder / "libstdcxx").iterdir())
    assert "GCC RUNTIME LIBRARY EXCEPTION" in texts and "Version 3, 29 June 2007" in texts


def check_the_stand_ins(venv):
    assert "PASSED" in venv.run("trtexec", "--onnx=m.onnx", "--saveEngine=m.plan", "--skipInference")
    load = "trt.Runtime(trt.Logger()).deserialize_cuda_engine(open('m.plan', 'rb').read())"
    assert venv.run("python", "-c", f"import tensorrt as trt; print({load}.get_tensor_name(1))") == "y\n"
    assert venv.run("python", "-c", BUILD_AND_SAVE) == "y True\n"


def test_this_python(venv):
    venv.check_the_main_job()
    check_the_stand_ins(venv)
    venv.run("kiln", "vapoursynth", "plugins", "--trt")


@pytest.mark.parametrize("version", ["3.10", "3.11"])
def test_an_older_python(wheels, version, tmp_path):
    if not any(BUILD.glob("python/older/*.so")):
        pytest.skip("needs `make wheel` or `make test`")
    venv = Venv(tmp_path, ROOT / f".env/pythons/{version}/bin/python").install(*wheels)
    venv.check_the_main_job()
    check_the_stand_ins(venv)


@pytest.mark.skipif(not SYSTEM_LIBSTDCXX, reason="needs the system's C++ library")
@pytest.mark.parametrize("mode", ["RTLD_LOCAL", "RTLD_GLOBAL"])
@pytest.mark.parametrize("first", ["ctypes", "kiln, ctypes"])
def test_the_module_runs_beside_the_systems_cpp_library(venv, first, mode):
    load = f"import {first}; ctypes.CDLL({str(SYSTEM_LIBSTDCXX[-1])!r}, ctypes.{mode})"
    assert "missing.onnx" in venv.run("python", "-c", load + program_using("kiln"))


@pytest.mark.parametrize(
    "order",
    [
        "kiln onnx onnxruntime",
        "onnxruntime onnx kiln",
        "kiln torch onnxruntime onnx",
        "torch onnx onnxruntime kiln",
    ],
)
def test_the_module_runs_beside_others(venv, order):
    """Each works when it has just been loaded, and again once all have."""
    python = TORCH_PYTHON if "torch" in order else "python"
    if "torch" in order and not TORCH_PYTHON.exists():
        pytest.skip("needs `make .env/pythons/torch/bin/python`")
    borrow = f"import sys; sys.path += [{str(venv.packages)!r}, {str(Path(np.__file__).parents[1])!r}]"
    assert "missing.onnx" in venv.run(python, "-c", borrow + program_using(*order.split() * 2))


@pytest.mark.skipif(not shutil.which("cc", path=os.defpath), reason="needs the system's compiler")
def test_a_driver_for_cuda_12_gets_nvrtc_12(venv):
    (venv.folder / "driver.c").write_text(
        "int cuDriverGetVersion(int* version) { *version = 12040; return 0; }"
    )
    venv.run("cc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1")
    (venv.packages / "nvidia").symlink_to(Path(np.__file__).parents[1] / "nvidia")
    command = ["env", f"LD_LIBRARY_PATH={venv.folder}:{sys.prefix}/lib", "kiln"]  # NVRTC 13 is there too
    libraries = json.loads(venv.run(*command, "doctor", "--json"))["libraries"]
    assert [Path(path).name for path in libraries if "nvrtc" in path] == ["libnvrtc.so.12"]

    save(CONV_AND_PRODUCT, venv.folder / "both.onnx")
    options = ["--device", "cpu", "--level", "0", "--precision", "fp16", "--arch", "sm_90a"]
    # A kernel that does not compile gives way to another, with a warning.
    messages = venv.run("sh", "-c", '"$@" 2>&1', "sh", *command, "build", "both.onnx", *options)
    assert "cuda sm_90a" in messages and "warning" not in messages, messages


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone")
def test_pip_installs_from_git(tmp_path):
    """It builds the last commit, which ccache has seen unless the sources have changed since."""
    Venv(tmp_path).install(f"git+file://{ROOT}").check_the_main_job()
