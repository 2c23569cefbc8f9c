"""The kiln command: what it does, and what it refuses."""

import json
import os
import pty
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from small_models import AFFINE, LOOKUP, SEQUENCE, parse, save

import kiln

X = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture
def files(cli):
    save(AFFINE, "m.onnx")
    np.save("x.npy", X)
    cli("build m.onnx --shape input=1x3:4x3:8x3")


def folder_contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("model", ["m.onnx", "m.kiln", "renamed"])
def test_run_takes_a_model_or_an_engine(cli, files, model, device):
    Path("renamed").write_bytes(Path("m.kiln").read_bytes())
    result = cli(f"run {model} --device {device} --input input=x.npy --output total=t.npy --output y.npy")
    assert f"ran on {device}" in result.stdout
    assert_array_equal(np.load("y.npy"), X * [1, 2, 3])
    assert_array_equal(np.load("t.npy"), X.sum(1, keepdims=True))


def test_inspect_shows_what_build_was_told(cli, files):
    built = json.loads(
        cli("build m.onnx -o h.kiln --precision fp16 --io-type fp16 --shape input=1x3:5x3 --json").stdout
    )
    report = json.loads(cli("inspect h.kiln --json").stdout)
    assert report == {key: built[key] for key in report}
    assert [(port["name"], port["dtype"], port["shape"]) for port in report["inputs"]] == [
        ("input", "f16", [-1, 3])
    ]
    assert report["profiles"][0]["shapes"]["input"] == {"min": [1, 3], "opt": [5, 3], "max": [5, 3]}
    text = cli("inspect h.kiln").stdout
    assert all(part in text for part in ("input: f16 [n, 3]", "1x3:5x3:5x3", report["layers"][0]["tactic"]))


def test_bench_times_the_tuned_shape_or_the_one_given(cli, files, device):
    report = json.loads(cli(f"bench m.kiln --device {device} --seconds 0 --profile --json").stdout)
    assert report["shapes"] == {"input": [4, 3]}
    assert report["runs"] >= 7
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p99_ms"]
    assert len(report["profile"]) == report["layers"]
    text = cli(f"bench m.kiln --device {device} --seconds 0 --profile --shape input=7x3").stdout
    assert all(part in text for part in ("input: 7x3", "latency", "memory", "of floor"))


def test_bench_makes_up_valid_inputs(cli):
    save(LOOKUP, "m.onnx")
    bench = "bench m.onnx --seconds 0 --shape ids=200 --shape mask=200 -o y.npy"
    cli(bench)
    assert set(np.load("y.npy")) == {10, 11, 12, 13, 14}
    cli(bench + " --random ids=1:2 --random mask=2")
    assert set(np.load("y.npy")) == {22, 24}
    assert "index" in cli(bench + " --random ids=5", status=1).stderr


def test_sequences_go_element_by_element(cli):
    save(SEQUENCE, "m.onnx")
    np.save("a.npy", X[0, :2])
    np.save("b.npy", X[1, :2])
    cli("run m.onnx -i items[0]=a.npy -i item=b.npy -o all.npz")
    assert_array_equal([np.load("all.npz")[f"longer[{i}]"] for i in range(2)], X[:2, :2])
    assert "latency" in cli("bench m.onnx --seconds 0 -i items[0]=a.npy").stdout


def test_doctor_tests_each_device(cli):
    report = json.loads(cli("doctor --json").stdout)
    working = {name for name, check in report["checks"].items() if check["works"]}
    assert working == {"importer", "nvrtc", *kiln.devices()}
    assert any("libgomp" in path for path in report["libraries"])


@pytest.mark.parametrize("command", ["build", "run", "bench", "check", "tune", "inspect", "cache", "doctor"])
def test_help_gives_examples(cli, command):
    assert command in cli().stdout
    assert f"Examples:\n  kiln {command}" in cli(f"{command} --help").stdout


def test_progress_is_drawn_only_on_a_terminal(cli, files):
    piped = cli("build m.onnx")
    assert "\x1b" not in piped.stdout + piped.stderr
    reader, terminal = pty.openpty()
    with subprocess.Popen(piped.args, stdout=subprocess.PIPE, stderr=terminal) as process:
        assert b"\x1b" not in process.stdout.read()
    assert b"\x1b[K" in os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)


def test_the_command_needs_no_environment(cli, files):
    assert "total" in cli("run m.onnx -i x.npy --no-cache", env={}).stdout


def flip_a_bit(data):
    return data[:-40] + bytes([data[-40] ^ 1]) + data[-39:]


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("m.onnx", None, "No such file"),
        ("m.onnx", lambda _: b"", "empty"),
        ("m.onnx", lambda data: data[: len(data) // 2], "cut short"),
        ("m.onnx", lambda _: b"<html>Not found</html>", "not an ONNX"),
        ("m.onnx", lambda _: LFS_POINTER, "Git LFS"),
        ("m.onnx", lambda data: data.replace(b"Mul", b"Mux"), "Mux"),
        ("m.kiln", None, "No such file"),
        ("m.kiln", lambda _: b"", "empty"),
        ("m.kiln", lambda data: data[: len(data) // 2], "truncated"),
        ("m.kiln", flip_a_bit, "damaged"),
        ("m.kiln", lambda _: LFS_POINTER, "Git LFS"),
    ],
)
def test_a_bad_model_gives_one_message(cli, files, name, damage, message):
    path = Path(name)
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    before = folder_contents()
    for command in (f"build {name} -o new.kiln", f"run {name} -i x.npy -o y.npy"):
        result = cli(command, status=1)
        assert (result.stdout, result.stderr.split().count("error:")) == ("", 1)
        assert name in result.stderr
        assert message in result.stderr
    assert folder_contents() == before


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("biuld m.onnx", 2, "did you mean 'build'"),
        ("build", 2, "MODEL is required"),
        ("build m.onnx --precison fp16", 2, "did you mean '--precision'"),
        ("build m.onnx m.kiln", 2, "unexpected argument 'm.kiln'"),
        ("build m.onnx --level 9", 2, "--level"),
        ("build m.onnx --tiling-level 4", 2, "--tiling-level"),
        ("build m.onnx --tiling-level 1 --tiling-l2-limit 32XB", 2, "--tiling-l2-limit"),
        ("build m.onnx --precision int3", 1, "use fp32, fp16, bf16"),
        ("build m.onnx --percentile 99", 1, "add --calibration percentile"),
        ("check m.onnx --max-error 0,01", 2, "write a point"),
        ("bench m.onnx --seconds nan", 2, "not a number from 0 to 3600"),
        ("run m.onnx --std 1,inf,1", 2, "'inf' is not a number"),
        ("build m.onnx --shape input:1x3", 1, "write input=1x3"),
        ("build m.onnx --shape 1x3", 1, "write NAME=1x3"),
        ("build m.onnx --shape input=1x3abc", 1, "not a shape"),
        ("build m.onnx --shape inpt=1x3", 1, "did you mean 'input'"),
        ("build m.onnx --shape input=1x3 --shape input=2x3", 1, "given twice"),
        ("build m.onnx --arch sm_12", 1, "sm_12"),
        ("build m.onnx --device cuda:99", 1, "error:"),
        ("build m.onnx -o m.onnx", 1, "would be overwritten"),
        ("build m.onnx -o link", 1, "would be overwritten"),
        ("build m.onnx -o nowhere/m.kiln", 1, "no folder nowhere"),
        ("build m.kiln -o new.kiln --shape input=2x3", 1, "already built"),
        ("bench m.kiln --precision fp16", 1, "already built"),
        ("bench m.kiln --shape input=9x3", 1, "outside"),
        ("bench m.kiln --random input=2:1", 1, "ends before it starts"),
        ("run m.kiln", 1, "add --input input=FILE"),
        ("run m.kiln -i imput=x.npy", 1, "did you mean 'input'"),
        ("run m.kiln -i x.npy -i x.npy", 1, "no tensor is left"),
        ("run m.kiln -i input=x.npy -i input=x.npy", 1, "given twice"),
        ("run m.kiln -i input=missing.npy", 1, "missing.npy"),
        ("run m.kiln -i wide.npy", 1, "3x4"),
        ("run m.onnx -i wide.npy", 1, "3x4"),
        ("run m.kiln -i integers.npy", 1, "takes f32, not i64"),
        ("run m.kiln -i x.npy -o totl=y.npy", 1, "did you mean 'total'"),
        ("run m.kiln -i x.npy -o y.txt", 1, "end it in .npy"),
        ("run m.kiln -i x.npy -o ./x.npy", 1, "would be overwritten"),
        ("run m.kiln -i x.npy -o y.npy -o y.npy", 1, "written twice"),
    ],
)
def test_a_bad_command_gives_one_message_and_changes_nothing(cli, files, command, status, message):
    np.save("wide.npy", X.T)
    np.save("integers.npy", X.astype(np.int64))
    Path("link").symlink_to("m.onnx")
    before = folder_contents()
    result = cli(command, status=status)
    assert (result.stdout, result.stderr.split().count("error:")) == ("", 1)
    assert message in result.stderr
    assert folder_contents() == before


def test_no_command_overwrites_external_weights(cli, program):
    model = parse(AFFINE)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "scale"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    before = folder_contents()
    for command in (
        "kiln build m.onnx -o w.bin",
        "kiln bench m.onnx -o w.bin",
        "kiln inspect m.onnx --html w.bin",
        "kiln tune m.onnx --routes=-level=0 -o w.bin",
        "trtexec --onnx=m.onnx --saveEngine=w.bin",
        "trtexec --onnx=m.onnx --markDebug=total --saveDebugTensors=total:w.bin",
    ):
        assert "would be overwritten" in program(*command.split(), status=1).stderr
    assert folder_contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "run m.onnx -i x.npy -o samples.npy",
        "bench m.onnx -o samples.npy",
        "run m.onnx -i x.npy --calibration-cache ranges.bin -o ranges.bin",
        "tune m.onnx --routes=-level=0 --calibration-cache ranges.bin -o ranges.bin",
    ],
)
def test_no_command_overwrites_what_it_calibrates_on(cli, files, command):
    np.save("samples.npy", X)
    Path("ranges.bin").write_text("TRT-100000-MinMaxCalibration\ninput: 3c010204\n")
    before = folder_contents()
    result = cli(f"{command} --precision int8 --sample-inputs samples.npy", status=1)
    assert "would be overwritten" in result.stderr
    assert folder_contents() == before


@pytest.mark.parametrize(("io_type", "want"), [("fp32", np.float32), ("fp16", np.float16)])
def test_the_io_type_applies_to_a_16_bit_model(cli, io_type, want, device):
    save("twice (float16[4, 3] x) => (float16[4, 3] y) { y = Add(x, x) }", "m.onnx")
    X.astype(want).tofile("x.raw")
    cli(f"run m.onnx --device {device} --io-type {io_type} -i x.raw -o y.npy")
    assert_array_equal(np.load("y.npy"), (2 * X).astype(want), strict=True)


def test_errors_are_json_too(cli, files):
    report = json.loads(cli("run m.kiln -i imput=x.npy --json", status=1).stdout)
    assert report == {"error": "the model has no input named 'imput'", "fix": "did you mean 'input'?"}


def test_a_failed_write_keeps_the_old_file(cli, files):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    before = folder_contents()
    assert "cannot write m.kiln" in cli("build m.onnx", status=1, preexec_fn=limit_file_size).stderr
    assert folder_contents() == before


def test_a_missing_python_is_a_failure_and_no_mistake_of_usage(cli):
    result = cli("serve m.onnx", status=1, env=os.environ | {"KILN_PYTHON": "/nowhere/python"})
    assert "/nowhere/python does not start" in result.stderr
