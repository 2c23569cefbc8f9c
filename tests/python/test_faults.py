"""What kiln does when the machine lets it down: kills, full disks, damaged caches and missing libraries."""

import json
import os
import resource
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx_models import build, feeds_for, floats, noise, parse
from small_models import AFFINE, save

import kiln

TRTEXEC = "trtexec --onnx=m.onnx --duration=0 --warmUp=0 "


@pytest.fixture
def model(cli):
    save(AFFINE, "m.onnx")


# Past the size limit a write fails as on a full disk, or, if the signal is not ignored, kills at that byte.
@pytest.mark.parametrize("killed", [False, True], ids=["full disk", "killed"])
@pytest.mark.parametrize(
    "command",
    [
        "kiln build m.onnx -o old.npy",
        "kiln bench m.onnx --seconds 0 -o old.npy",
        "kiln bench m.onnx --seconds 0 --trace old.npy",
        "kiln inspect m.onnx --html old.npy",
        TRTEXEC + "--saveEngine=old.npy",
        TRTEXEC + "--timingCacheFile=old.npy",
        TRTEXEC + "--exportTimes=old.npy",
    ],
)
def test_a_write_that_ends_midway_leaves_the_old_file(program, model, command, killed):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))

    Path("old.npy").write_bytes(old := b"" if "timingCache" in command else b"old")
    on_the_cpu = {"CUDA_VISIBLE_DEVICES": ""}
    status = -signal.SIGXFSZ if killed else 1
    result = program(*command.split(), status=status, preexec_fn=limit_file_size, env=on_the_cpu)
    assert Path("old.npy").read_bytes() == old
    assert killed or "cannot write old.npy" in result.stderr
    assert [path.stat().st_size for path in Path().glob(".kiln-*")] == [20] * killed


def test_eight_processes_share_a_cache_and_rebuild_damaged_entries(cli, model, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", "cache")

    def engine(name):
        log = cli(f"build m.onnx --device cpu --shape input=4x3 --arch sm_89 -v -o {name}").stderr
        return Path(str(name)).read_bytes(), "compile kernels" in log

    with ThreadPoolExecutor(8) as pool:
        (wanted,) = {data for data, _ in pool.map(engine, range(8))}
    assert engine("warm") == (wanted, False)
    for entry in Path("cache/v1").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    assert engine("damaged") == (wanted, True)
    assert engine("mended") == (wanted, False)


@pytest.mark.parametrize("home", ["/proc", "/nowhere", "/dev/null", ""])
def test_a_home_that_cannot_be_written_is_no_error(cli, model, home):
    result = cli("build m.onnx --device cpu --shape input=4x3 --arch sm_89", env={"HOME": home})
    assert "warning" not in result.stderr
    assert json.loads(cli("cache --json", env={"HOME": home}).stdout)["folder"] == ""


def test_the_cache_never_stands_in_for_other_weights(device, tmp_path):
    x = noise(8, 32)
    for gain in (2, 3):  # once as a scalar, which becomes part of a kernel, and once as a matrix
        weights = {"w": gain * np.eye(32, dtype=np.float32), "gain": np.float32(gain)}
        model = parse("float[8,32] x", "t = MatMul(x, w) y = Mul(t, gain)", **weights)
        (tmp_path / "w").unlink(missing_ok=True)
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
        got = build(tmp_path / "m.onnx", device, level=2).run({"x": x})["y"]
        np.testing.assert_allclose(got, gain * gain * x, rtol=1e-6)


def test_overwriting_its_file_does_not_change_an_engine(device, tmp_path):
    path, x = tmp_path / "m.kiln", {"x": noise(4, 256)}
    model = parse("float[4,256] x", "t = MatMul(x, w) y = Add(t, b)", w=noise(256, 256), b=noise(4, 256))
    build(model, device).save(path)
    wanted = kiln.load(path, device=device).run(x)["y"]
    engine = kiln.load(path, device=device)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_array_equal(engine.run(x)["y"], wanted)
    os.truncate(path, 0)
    assert_array_equal(engine.context().run(x)["y"], wanted)


def test_a_large_cpu_engine_needs_its_file_only_to_be_saved(tmp_path):
    path, x = tmp_path / "m.kiln", {"x": noise(300, 2048)}
    weights = {"w": noise(2048, 4096), "b": noise(300, 4096)}
    build(parse("float[300,2048] x", "t = MatMul(x, w) y = Add(t, b)", **weights), "cpu").save(path)
    original, replaced = path.read_bytes(), kiln.load(path, device="cpu")
    wanted = replaced.run(x)["y"]
    replaced.save(path)
    overwritten = kiln.load(path, device="cpu")
    os.truncate(path, 0)
    assert_array_equal(overwritten.run(x)["y"], wanted)
    assert replaced.serialize() == original
    with pytest.raises(kiln.Error, match="m.kiln has been changed"):
        overwritten.serialize()


def test_a_result_is_not_overwritten_while_anything_refers_to_it(device):
    engine, x = build(parse("float[n,256] x", "y = Neg(x)"), device), noise(300, 256)
    kept = [engine.run({"x": x + i})["y"][1:] for i in range(3)]
    for rows in (300, 200, 299, 300):
        assert_array_equal(engine.run({"x": x[:rows]})["y"], -x[:rows])
    assert_array_equal(kept, [-(x + i)[1:] for i in range(3)])


def test_running_out_of_memory_says_how_much_and_does_no_harm(device):
    context = build(parse("float[a,1] x, float[1,b] z", "y = Add(x, z)"), device).context()
    column = np.ones((10**6, 1), np.float32)
    with pytest.raises(kiln.Error, match=r"out of (host )?memory.* (3\d{6} MiB|4\d{12} bytes)"):
        context.run({"x": column, "z": column.T})
    assert context.run({"x": column[:2], "z": column[:2].T})["y"].tolist() == [[2, 2]] * 2


@pytest.fixture(scope="module")
def missing_libraries(tmp_path_factory):
    compiler = shutil.which(os.environ.get("CC", "cc")) or pytest.skip("needs a C compiler")
    library = tmp_path_factory.mktemp("mock") / "missing.so"
    source = Path(__file__).with_name("missing_libraries.c")
    subprocess.run([compiler, "-shared", "-fPIC", source, "-ldl", "-o", library], check=True)
    return str(library)


@pytest.mark.parametrize(
    ("old_driver", "command", "status", "messages"),
    [
        (False, "kiln build m.onnx --device cuda", 1, ["no NVIDIA driver", "fix: install NVIDIA's driver"]),
        (False, "kiln build m.onnx --arch sm_89 --no-cache", 1, ["nvrtc", "fix: install NVRTC"]),
        (False, "kiln doctor", 0, ["install NVIDIA's driver", "install NVRTC"]),
        (False, TRTEXEC, 0, ["There is no GPU"]),
        (True, "kiln build m.onnx --device cuda", 1, ["supports CUDA 11.4", "fix: install NVIDIA's driver"]),
        (True, "kiln build m.onnx", 0, ["warning: using the CPU", "supports CUDA 11.4"]),
        (True, TRTEXEC, 1, ["supports CUDA 11.4", "fix: install NVIDIA's driver"]),
    ],
)
def test_a_missing_library_is_named_with_its_remedy(
    program, model, missing_libraries, old_driver, command, status, messages
):
    environment = {"LD_PRELOAD": missing_libraries} | (
        {"OLD_DRIVER": missing_libraries} if old_driver else {}
    )
    result = program(*command.split(), status=status, env=environment)
    assert [message for message in messages if message not in result.stdout + result.stderr] == []


# Each takes an index `i` of the given shape, which is in range at 1.
INDEXED = {
    "gather": ("float[3,4] x", (2,), "y = Gather(x, i)", {}),
    "gather into a product": ("float[4,4] x", (2,), "t = Gather(x, i) y = MatMul(t, x)", {}),
    "table into a norm": (
        "float[8] x",
        (2,),
        "t = Gather(table, i) y = LayerNormalization(t, x)",
        {"table": noise(5, 8)},
    ),
    "gather elements": ("float[3,4] x", (3, 2), "y = GatherElements <axis=1> (x, i)", {}),
    "gather by tuples": ("float[3,4] x", (2, 2), "y = GatherND(x, i)", {}),
    "scatter elements": ("float[3,4] x, float[1,4] u", (1, 4), "y = ScatterElements(x, i, u)", {}),
    "scatter that adds": (
        "float[3,4] x, float[2,4] u",
        (2, 1),
        'y = ScatterND <reduction="add"> (x, i, u)',
        {},
    ),
    "unpooling": ("float[1,1,1,1] x", (1, 1, 1, 1), "y = MaxUnpool <kernel_shape=[2,2]> (x, i)", {}),
    "regions": ("float[2,1,4,4] x", (1,), "y = RoiAlign(x, box, i)", {"box": floats(0, 0, 2, 2)[None]}),
    "class of a loss": ("float[2,3] x", (2,), "y = NegativeLogLikelihoodLoss(x, i)", {}),
    "sequence": ("float[2] x", (), "s = SequenceConstruct(x, x) y = SequenceAt(s, i)", {}),
}


@pytest.mark.parametrize(("inputs", "shape", "body", "weights"), INDEXED.values(), ids=INDEXED)
def test_an_index_out_of_range_is_reported(inputs, shape, body, weights, device):
    model = parse(f"{inputs}, int64{list(shape) or ''} i", body, **weights)
    context = build(model, device).context()
    feeds = feeds_for(model, {"i": np.ones(shape)})
    wanted = context.run(feeds)["y"]
    for index in (5, -6, 2**31, 2**32 + 1, 2**62, 2**63 - 1, -(2**63)):
        with pytest.raises(kiln.Error, match="index is out of range"):
            context.run(feeds | {"i": np.full(shape, index)})
    assert_array_equal(context.run(feeds)["y"], wanted)
