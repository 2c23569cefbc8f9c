"""kiln beside PyTorch and CuPy, on their memory, their streams and in their CUDA graphs."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from small_models import AFFINE, conv, parse, save

import kiln

pytestmark = pytest.mark.skipif("cuda:0" not in kiln.devices(), reason="needs a GPU")

X = np.arange(12, dtype=np.float32).reshape(4, 3)
SCALED = X * [1, 2, 3]
# Keeps a stream busy, so that work which is not ordered after it comes first.
SPIN = 'extern "C" __global__ void spin() { for (long long end = clock64() + 200000000; clock64() < end;); }'


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def affine():
    return kiln.build(parse(AFFINE), device="cuda")


def test_tensors_stay_on_the_gpu(torch, affine):
    first = affine.run({"input": torch.tensor(X).cuda()})["output"]
    affine.run({"input": torch.tensor(-X).cuda()})
    assert_array_equal(affine.run({"input": first})["output"].numpy(), SCALED * [1, 2, 3])
    assert_array_equal(torch.from_dlpack(first).cpu(), SCALED)
    torch.from_dlpack(first).zero_()
    assert not first.numpy().any()


@pytest.mark.parametrize("call", ["run", "enqueue", "enqueue on the same stream"])
def test_runs_wait_for_pytorch(torch, affine, call):
    context = affine.context()
    values, x = torch.tensor(X).cuda(), torch.zeros(4, 3).cuda()
    outputs = {"output": torch.zeros(4, 3).cuda(), "total": torch.zeros(4, 1).cuda()}
    context.run({"input": x}, outputs)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.copy_(values)
        if call == "run":
            context.run({"input": x}, outputs)
        elif call == "enqueue":
            context.enqueue({"input": x}, outputs)
            context.wait()
        else:
            context.enqueue({"input": x}, outputs, stream.cuda_stream)
        assert_array_equal(outputs["output"].cpu(), SCALED)
    context.wait()


@pytest.mark.parametrize("same_stream", [False, True])
def test_runs_wait_for_cupy(cupy, affine, same_stream):
    context = affine.context()
    values, x = cupy.asarray(X), cupy.zeros((4, 3), np.float32)
    outputs = {"output": cupy.zeros((4, 3), np.float32), "total": cupy.zeros((4, 1), np.float32)}
    context.run({"input": x}, outputs)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.RawKernel(SPIN, "spin")((1,), (1,), ())
        x[...] = values
        if same_stream:
            context.enqueue({"input": x}, outputs, stream.ptr)
            result = outputs["output"]
        else:
            result = cupy.from_dlpack(context.run({"input": x})["output"])
        assert_array_equal(result.get(), SCALED)
        context.wait()


def perceptron(first, second):
    network = kiln.Network()
    x = network.add_input("x", np.float32, [64, 128])
    hidden = network.add("Relu", network.add("MatMul", x, network.add_weight("first", first)))
    network.mark_output(network.add("MatMul", hidden, network.add_weight("second", second), name="y"))
    return network


def captured(torch, enqueue):
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        enqueue(stream.cuda_stream)
    return graph


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_callers_graph_holds_a_run_and_sees_a_refit(torch, precision):
    first, second, third = np.random.default_rng(0).standard_normal((3, 128, 128), np.float32)
    options = {"device": "cuda", "precision": precision, "refittable": True, "level": 0}
    engine, bystander = (kiln.build(perceptron(first, second), **options) for _ in range(2))
    context = engine.context("static")
    x, y = torch.zeros(64, 128).cuda(), torch.zeros(64, 128).cuda()
    graph = captured(torch, lambda stream: context.enqueue({"x": x}, {"y": y}, stream))

    def error(result, weight):
        return kiln.loss(result, np.maximum(x.cpu().numpy() @ first, 0) @ weight)

    for weight in (second, third, second, third):
        x.normal_()
        graph.replay()
        stale = error(y.cpu(), weight)
        engine.refit({"second": torch.tensor(weight).cuda()})
        graph.replay()
        assert error(y.cpu(), weight) < 3e-3
    assert stale > 1
    assert error(bystander.run({"x": x})["y"].numpy(), second) < 3e-3


def test_weights_that_were_equal_can_part():
    first, second = np.random.default_rng(0).standard_normal((2, 128, 128), np.float32)
    engine = kiln.build(perceptron(first, first), device="cuda", refittable=True, precision="fp16", level=0)
    context, x = engine.context(), {"x": np.ones((64, 128), np.float32)}
    context.run(x)
    engine.refit({"second": second})
    assert kiln.loss(context.run(x)["y"], np.maximum(x["x"] @ first, 0) @ second) < 3e-3


def test_only_a_refit_that_cannot_overwrite_warns(capfd):
    model = """g (float[4, 3] x) => (float[4, 3] y) <float a = {1}, float[3] b = {1, 2, 3}> {
        scaled = Mul(x, a)
        y = Max(scaled, b)
    }"""
    engine = kiln.build(parse(model), device="cuda", refittable=True, level=0)
    context, floor = engine.context(), np.float32([9, 5, 7])
    for change, factor in [({"b": floor}, 1), ({"a": np.float32(2)}, 2)]:
        engine.refit(change)
        assert ("captured again" in capfd.readouterr().err) == ("a" in change)
        assert_array_equal(context.run({"x": X})["y"], np.maximum(X * factor, floor))


def test_a_run_that_needs_the_host_cannot_be_captured(torch):
    model = "g (float[4] x) => (int64 y) { where = NonZero(x) y = ReduceSum<keepdims = 0>(where) }"
    context = kiln.build(parse(model), device="cuda", level=0).context()
    inputs, outputs = {"x": torch.ones(4).cuda()}, {"y": torch.zeros((), dtype=torch.int64).cuda()}
    context.run(inputs, outputs)

    def refused(stream):
        with pytest.raises(kiln.Error, match="being captured"):
            context.enqueue(inputs, outputs, stream)

    captured(torch, refused)
    assert context.run(inputs, outputs)["y"].item() == 6


def test_contexts_run_on_their_own_threads_and_streams(torch, affine):
    def work(seed):
        context = affine.context()
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            x = torch.full((1000, 3), float(seed), device="cuda")
            outputs = {"output": torch.empty_like(x), "total": torch.empty(1000, 1, device="cuda")}
            for _ in range(50):
                context.enqueue({"input": x}, outputs, stream.cuda_stream)
                x += 1
            return outputs["total"].unique().tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [[3 * (seed + 49)] for seed in range(8)]


def test_a_cuda_plugin_runs_in_stream_order(cupy):
    def cuda(inputs, outputs, fields, stream):
        with cupy.cuda.ExternalStream(stream):
            cupy.RawKernel(SPIN, "spin")((1,), (1,), ())
            cupy.cumsum(cupy.asarray(inputs[0]), 1, out=cupy.asarray(outputs[0]))

    kiln.register_plugin("Running", lambda inputs, fields: inputs, cuda=cuda)
    try:
        network = kiln.Network()
        x = network.add("Neg", network.add_input("x", np.float32, X.shape))
        network.mark_output(network.add("Abs", network.add("Running", x), name="y"))
        engine = kiln.build(network, device="cuda", level=0)
        assert_array_equal(engine.run({"x": X})["y"], X.cumsum(1))
        with cupy.cuda.Stream(non_blocking=True) as stream:
            assert_array_equal(
                engine.run({"x": cupy.asarray(2 * X)}, stream=stream.ptr)["y"].numpy(), 2 * X.cumsum(1)
            )
    finally:
        kiln.unregister_plugin("Running")


def load_and_check(plan, **options):
    """For the engine of a convolution."""
    engine = kiln.load(plan, device="cuda", cache=False, **options)
    y = engine.run({"x": np.ones((1, 32, 32, 32), np.float32)})["y"]
    np.testing.assert_allclose(y[0, :, 1:-1, 1:-1], 2.88, rtol=2e-3)


def test_an_engine_built_where_there_is_no_gpu_runs_without_compiling(cupy, compiled, tmp_path, monkeypatch):
    model, plan = save(conv(32), tmp_path / "m.onnx"), tmp_path / "m.kiln"
    architectures = ["sm_75", f"sm_{cupy.cuda.Device().compute_capability}"]
    script = f"""import kiln
assert kiln.devices() == ["cpu"]
kiln.build({str(model)!r}, precision="fp16", architectures={architectures}).save({str(plan)!r})"""
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("PYTHONPATH", str(Path(kiln.__file__).parents[1]))
        subprocess.run([sys.executable, "-c", script], check=True)
    load_and_check(plan)
    assert not compiled()


def test_a_saved_kernel_cache_spares_a_load_its_compiling(compiled):
    plan, first, second = (
        kiln.build(parse(conv(32)), device="cpu").serialize(),
        kiln.KernelCache(),
        kiln.KernelCache(),
    )
    load_and_check(plan, kernel_cache=first, level=1)
    assert compiled()
    second.merge(first.serialize())
    load_and_check(plan, kernel_cache=second)
    assert not compiled()


def test_the_stream_count_follows_the_branches_and_the_knob():
    model = "g (float[64, 64] x) => (float[64, 64] y, float[64, 64] z) { y = Softmax(x) z = MatMul(x, x) }"
    engines = [
        kiln.build(parse(model), device="cuda", level=0, knobs=knobs) for knobs in ({}, {"streams": 1})
    ]
    assert [engine.stream_count for engine in engines] == [2, 1]
