"""kiln.build, kiln.load and engines, as a Python program uses them."""

import gc
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import permutations
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from small_models import AFFINE, LOOKUP, SEQUENCE, identity, parse, save

import kiln

X = np.arange(12, dtype=np.float32).reshape(4, 3)
SCALED = X * [1, 2, 3]


@pytest.fixture(scope="module")
def affine(device):
    return kiln.build(parse(AFFINE), device=device, shapes={"input": [(0, 3), (4, 3), (8, 3)]})


class OnlyDlpack:
    """An array of a library that kiln does not know."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def test_outputs_come_by_name_in_the_models_order(affine):
    outputs = affine.run({"input": X})
    assert list(outputs) == ["output", "total"]
    assert_array_equal(outputs["output"], SCALED.astype(np.float32), strict=True)
    assert_array_equal(outputs["total"], X.sum(1, keepdims=True), strict=True)


def test_an_engine_describes_itself(affine, device):
    assert affine.device.startswith(device)
    assert affine.inputs == [kiln.Port("input", np.dtype(np.float32), ("n", 3))]
    assert [port.shape for port in affine.outputs] == [("n", 3), ("n", 1)]
    assert all(layer.tactic for layer in affine.layers)


def test_results_outlive_later_runs_and_the_engine(device):
    engine = kiln.build(parse(AFFINE), device=device)
    first = engine.run({"input": X})["output"]
    engine.run({"input": -X})
    del engine
    gc.collect()
    assert_array_equal(first, SCALED)


@pytest.mark.parametrize("form", [str, Path, Path.read_bytes, lambda path: memoryview(path.read_bytes())])
def test_models_and_engines_come_from_paths_and_bytes(form, device, tmp_path):
    kiln.build(form(save(AFFINE, tmp_path / "mödel.onnx")), device=device).save(tmp_path / "a b.kiln")
    engine = kiln.load(form(tmp_path / "a b.kiln"), device=device)
    assert_array_equal(engine.run({"input": X})["output"], SCALED)
    assert engine.serialize() == (tmp_path / "a b.kiln").read_bytes()


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float64),
        lambda x: x.astype(np.float16),
        np.ndarray.tolist,
        unaligned,
        OnlyDlpack,
        lambda x: OnlyDlpack(np.asfortranarray(x)),
    ],
)
def test_any_form_of_array_is_taken(affine, form):
    assert_array_equal(affine.run({"input": form(X)})["output"], SCALED)


def test_scalars_and_empty_arrays(affine, device):
    assert affine.run({"input": X[:0]})["total"].shape == (0, 1)
    scalar = kiln.build(parse(identity("float")), device=device).run({"x": 2.5})["y"]
    assert_array_equal(scalar, np.array(2.5, np.float32), strict=True)


NUMPY_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
EXTRA_TYPES = """bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
    float4_e2m1fn int4 uint4 int2 uint2"""


@pytest.mark.parametrize("name", (NUMPY_TYPES + " " + EXTRA_TYPES).split())
def test_every_element_type_passes_through(name, device):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    model = parse(identity("float[2]"))
    model.opset_import[0].version = 25
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    x = np.array([1, -2 if name.startswith("int") else 2]).astype(dtype)
    y = kiln.build(model, device=device).run({"x": x})["y"]
    assert y.dtype == dtype
    assert_array_equal(y.astype(np.float64), x.astype(np.float64))


@pytest.mark.parametrize("count", [0, 1, 12])
def test_sequences_are_lists(count, device):
    items = [np.full(2, i, np.float32) for i in range(count + 1)]
    outputs = kiln.build(parse(SEQUENCE), device=device).run({"items": items[:-1], "item": items[-1]})
    assert isinstance(outputs["longer"], list)
    assert_array_equal(outputs["longer"], items)


def test_an_absent_optional_is_none(device):
    model = """probe (optional(float[2]) x) => (bool present, optional(float[2]) y) {
        present = OptionalHasElement(x)
        y = Identity(x)
    }"""
    engine = kiln.build(parse(model), device=device)
    assert engine.run({"x": None}) == {"present": False, "y": None}
    assert_array_equal(engine.run({"x": X[0, :2]})["y"], X[0, :2])


def test_io_type_narrows_inputs_and_outputs(device):
    engine = kiln.build(parse(AFFINE), device=device, precision="fp16", io_type="fp16")
    assert_array_equal(engine.run({"input": X})["output"], SCALED.astype(np.float16), strict=True)
    with pytest.raises(kiln.Error, match="cannot hold the value 100000"):
        engine.run({"input": np.full((1, 3), 1e5)})


def test_integers_are_converted_only_if_they_keep_their_values(device):
    engine = kiln.build(parse(LOOKUP), device=device)
    assert_array_equal(engine.run({"ids": [4, 0], "mask": [True, False]})["y"], [14, 0])
    with pytest.raises(kiln.Error, match="'ids' takes i32, which cannot hold the value 4294967296"):
        engine.run({"ids": [2**32], "mask": [1]})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"inptu": X}, "no input named 'inptu'\n  fix: did you mean 'input'"),
        ({}, "'input'"),
        ({"input": None}, "not optional"),
        ({"input": X.astype(np.int32)}, "takes f32, not i32"),
        ({"input": X.astype(np.complex64)}, "complex64"),
        ({"input": "text"}, "which kiln does not take"),
        ({"input": [[1.0], [1.0, 2.0]]}, "not an array"),
        ({"input": X.T}, "'input'.*3x4"),
        ({"input": X[0]}, "'input'"),
        ({"input": np.zeros((9, 3))}, "9x3.*outside"),
        (X, "dict by name"),
    ],
)
def test_bad_inputs_are_refused_and_do_no_harm(affine, inputs, message):
    with pytest.raises(kiln.Error, match=message):
        affine.run(inputs)
    assert_array_equal(affine.run({"input": X})["output"], SCALED)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "half"}, "use fp32, fp16, bf16"),
        ({"device": "tpu"}, "tpu"),
        ({"device": "cuda:99"}, "GPU|NVIDIA"),
        ({"level": 6}, "level"),
        ({"knobs": {"no_such_knob": 1}}, "no_such_knob"),
        ({"shapes": {"inpt": (1, 3)}}, "did you mean 'input'"),
        ({"shapes": {"input": (1, 4)}}, "'input'"),
        ({"shapes": {"input": [(4, 3), (2, 3)]}}, "'input'"),
        ({"shapes": {"input": [(1, 3), (3,)]}}, "none of shape"),
        ({"shapes": {"input": "1*3"}}, "not a shape"),
        ({"shapes": (1, 3)}, "by the input's name"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(kiln.Error, match=message):
        kiln.build(parse(AFFINE), **options)


def test_a_knob_may_be_a_bool():
    engine = kiln.build(parse(AFFINE), device="cpu", precision="fp16", knobs={"emulate-narrow": True})
    assert_array_equal(engine.run({"input": X})["output"], SCALED)


def test_an_unknown_log_level_is_refused():
    with pytest.raises(kiln.Error, match="'INFO' is none of"):
        kiln.set_log_level("INFO")


def test_a_bad_index_is_an_error(device):
    with pytest.raises(kiln.Error, match="index"):
        kiln.build(parse(LOOKUP), device=device).run({"ids": [5], "mask": [1]})


def test_threads_share_an_engine(affine):
    def run(seed):
        x = X[: 1 + seed % 4] + seed
        assert_array_equal(affine.run({"input": x})["output"], x * [1, 2, 3])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(64)))


def test_other_threads_go_on_during_a_run():
    model = "g (float[n, n] x) => (float[1, 1] y) { p = MatMul(x, x) y = ReduceSum(p) }"
    engine, x = kiln.build(parse(model), device="cpu"), np.ones((1536, 1536), np.float32)

    def middle_of_a_run():
        start = time.monotonic()
        engine.run({"x": x})
        quarter = (time.monotonic() - start) / 4
        return start + quarter, start + 3 * quarter

    def ticks_meanwhile(pool):
        run, ticks = pool.submit(middle_of_a_run), []
        while not run.done():
            ticks.append(time.monotonic())
            time.sleep(1e-4)
        first, last = run.result()
        return sum(first < tick < last for tick in ticks)

    with ThreadPoolExecutor(1) as pool:
        assert any(ticks_meanwhile(pool) >= 5 for _ in range(10))  # a busy machine may starve this thread


def test_progress_is_reported():
    steps = []
    kiln.build(parse(AFFINE), progress=lambda *step: steps.append(step))
    assert steps
    assert all(phase and 0 <= done <= total for phase, done, total in steps)


@pytest.mark.parametrize(
    ("callback", "raised"),
    [
        (lambda *_: 1 / 0, ZeroDivisionError),
        (lambda *_: signal.raise_signal(signal.SIGINT), KeyboardInterrupt),
    ],
)
def test_an_exception_ends_a_build(callback, raised, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    with pytest.raises(raised):
        kiln.build(parse(AFFINE), progress=callback)


def test_a_context_times_runs_and_layers(affine):
    context = affine.context()
    assert len(context.time({"input": X}, 5)) == 5
    assert [time.layer.tactic for time in context.profile({"input": X})] == [
        layer.tactic for layer in affine.layers
    ]


def test_outputs_are_written_to_the_callers_arrays():
    engine = kiln.build(parse(AFFINE), device="cpu")
    output = np.zeros_like(X)
    results = engine.run({"input": X}, {"output": output})
    assert results["output"] is output
    assert_array_equal(results["total"], X.sum(1, keepdims=True))
    engine.run({"input": -X})
    assert_array_equal(output, SCALED)

    read_only = np.zeros_like(X)
    read_only.flags.writeable = False
    for bad, message in [
        (np.zeros((5, 3), np.float32), "has the shape"),
        (np.zeros((4, 3)), "holds f64"),
        (np.zeros((3, 4), np.float32).T, "not contiguous"),
        (read_only, "read-only"),
    ]:
        with pytest.raises(kiln.Error, match=message):
            engine.run({"input": X}, {"output": bad})


@pytest.mark.parametrize(
    "given",
    [X, X.astype(np.float64), np.asfortranarray(X), np.broadcast_to(X, X.shape), OnlyDlpack(X), X.tolist()],
    ids=["as it is", "another type", "strided", "read-only", "only DLPack", "a list"],
)
def test_enqueue_takes_whatever_run_does(given):
    context = kiln.build(parse(AFFINE), device="cpu").context()
    for _ in range(2):
        outputs = {"output": np.zeros((4, 3), np.float32), "total": np.zeros((4, 1), np.float32)}
        context.enqueue({"input": given}, outputs)
        context.wait()
        assert_array_equal(outputs["output"], SCALED)
    with pytest.raises(kiln.Error, match=r"has the shape \[4, 1\]"):
        context.enqueue({"input": given}, outputs | {"total": np.zeros((2, 2), np.float32)})


def run_python(script):
    package = str(Path(kiln.__file__).parents[1])
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": package})


def test_a_daemon_thread_may_be_running_at_exit(tmp_path):
    (tmp_path / "affine.onnx").write_bytes(parse(AFFINE).SerializeToString())
    run_python(f"""
import threading, numpy, kiln
engine = kiln.build({str(tmp_path / "affine.onnx")!r}, device="cpu")
started = threading.Event()
def serve():
    while engine.run({{"input": numpy.ones((100000, 3), "float32")}}):
        started.set()
threading.Thread(target=serve, daemon=True).start()
assert started.wait(60)""")


def test_importing_loads_no_back_end():
    run_python("""
import sys, kiln
maps = open("/proc/self/maps").read()
assert not [name for name in ("libdnnl", "libprotobuf", "libnvrtc", "libcuda") if name in maps]
assert not {"onnx", "torch", "ml_dtypes"} & set(sys.modules)""")


@pytest.mark.parametrize(
    "order",
    [*permutations(["kiln", "onnx", "onnxruntime"]), ("torch", "kiln"), ("kiln", "torch")],
    ids="-".join,
)
def test_other_runtimes_share_the_process(order, tmp_path):
    if not all(map(find_spec, order)):
        pytest.skip("needs PyTorch")
    path = str(save(AFFINE, tmp_path / "model.onnx"))
    uses = {
        "kiln": f"assert kiln.build({path!r}, device='cpu').run(x)['total'] == 6",
        "onnx": f"onnx.checker.check_model({path!r})",
        "onnxruntime": f"assert onnxruntime.InferenceSession({path!r}).run(None, x)[1] == 6",
        "torch": "assert (torch.ones(300, 300) @ torch.ones(300, 300)).mean() == 300",
    }
    inputs = "import numpy; x = {'input': numpy.float32([[1, 2, 3]])}"
    run_python("\n".join(f"import {name}; {inputs}; {uses[name]}" for name in order * 2))
