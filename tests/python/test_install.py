"""Programs built with the system's compiler against a prefix that was installed and then moved."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from small_models import AFFINE, save

import kiln

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
BUILD = Path(kiln.__file__).parents[2]
TOOLS = Path(sys.prefix) / "bin"
ANSWER = "output = 1 4 9\ntotal = 6\n"

pytestmark = [
    pytest.mark.skipif(
        not ((BUILD / "cmake_install.cmake").exists() and shutil.which("g++", path=os.defpath)),
        reason="needs a build tree and the system's compiler",
    ),
    pytest.mark.xdist_group("prefix"),
]

PROJECT = f"""cmake_minimum_required(VERSION 3.20)
project(user C CXX)
find_package(kiln {kiln.__version__} REQUIRED)
add_executable(c_user "{EXAMPLES}/run_model.c")
target_link_libraries(c_user kiln::kiln)
add_executable(cpp_user "{EXAMPLES}/nvinfer_program.cpp")
target_link_libraries(cpp_user kiln::tensorrt)
"""


def run(*command):
    variables = {"PATH": os.defpath, "KILN_CACHE_DIR": os.environ["KILN_CACHE_DIR"]}
    result = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run(TOOLS / "cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_the_prefix_needs_only_glibc(prefix):
    assert kiln.__version__ in run(prefix / "bin/kiln", "--version")
    assert os.access(prefix / "lib/kiln/lib/kiln-compile-helper", os.X_OK)
    lines = run("ldd", *prefix.glob("lib/kiln/*/*")).splitlines()
    outside = {line.split(".so")[0].strip() for line in lines if "=>" in line and str(prefix) not in line}
    assert outside <= {"libc", "libdl", "libm", "libpthread", "librt"}


def test_find_package(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    build = tmp_path / "build"
    options = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={TOOLS}/ninja", f"-DCMAKE_PREFIX_PATH={prefix}"]
    run(TOOLS / "cmake", "-S", tmp_path, "-B", build, *options)
    run(TOOLS / "cmake", "--build", build)
    for name in ("c_user", "cpp_user"):
        assert run(build / name, save(AFFINE, tmp_path / "m.onnx"), "1", "2", "3") == ANSWER


def test_pkg_config(prefix, tmp_path):
    options = run(TOOLS / "pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/kiln.pc").split()
    run("cc", EXAMPLES / "run_model.c", *options, "-o", tmp_path / "user")
    assert run(tmp_path / "user", save(AFFINE, tmp_path / "m.onnx"), "1", "2", "3") == ANSWER


def exports_of(library):
    """What a program can link to. The others have one @, for a version that is not the default."""
    rows = [line.split(maxsplit=2) for line in run("nm", "-DC", "--defined-only", library).splitlines()]
    return [name.partition("@")[0] for _, kind, name in rows if kind != "A" and name.count("@") != 1]


@pytest.mark.parametrize("name", ["libkiln.so", "libkiln_core.so"])
def test_only_what_the_headers_declare_is_exported(prefix, name):
    text = "".join(header.read_text() for header in prefix.glob("include/kiln/*.h"))
    declared = set(re.findall(r"\w+", re.sub(r"//.*", "", text)))
    exports = exports_of(prefix / "lib/kiln/lib" / name)
    assert len(exports) > 50
    for symbol in exports:
        paths = re.findall(r"\bkiln(?:::|_)[\w:]+", symbol)
        assert paths and all(set(path.split("::")) - {""} <= declared for path in paths), symbol
        assert not re.match(r"kiln::(operator|format_as).*kiln::Dim", symbol)  # only named in the headers


@pytest.mark.parametrize("module", ["cpu", "cuda", "onednn", "onnx", "vapoursynth"])
def test_a_module_exports_only_its_entry_points(prefix, module):
    exports = exports_of(prefix / f"lib/kiln/lib/libkiln_{module}.so")
    assert exports and all(re.fullmatch(r"kiln_\w+", name) for name in exports), exports


def test_a_program_with_its_own_protobuf_onednn_and_openmp(prefix, tmp_path):
    """It has every function that kiln's modules take from those, and each of them crashes."""
    wanted = run("nm", "-Du", *(BUILD / f"lib/libkiln_{module}.so" for module in ("onnx", "cpu", "onednn")))
    names = set(re.findall(r" (_Z\w*(?:protobuf|4onnx|absl)\w*|dnnl_\w+|GOMP_\w+|omp_\w+)", wanted))
    assert all(any(word in name for name in names) for word in ("protobuf", "dnnl_", "GOMP_"))
    (tmp_path / "own.c").write_text("".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in names))
    options = run(TOOLS / "pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/kiln.pc").split()
    run(
        "cc",
        "-w",
        "-rdynamic",
        EXAMPLES / "run_model.c",
        tmp_path / "own.c",
        *options,
        "-o",
        tmp_path / "user",
    )
    assert run(tmp_path / "user", save(AFFINE, tmp_path / "m.onnx"), "1", "2", "3") == ANSWER
