"""trtexec: its grammars, the output that scripts read, and where it departs from the original on purpose."""

import json
import re
import subprocess
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from small_models import AFFINE, LOOKUP, SUBTRACT, conv, identity, parse, save
from test_examples import COMPILER, LIBRARIES, ROOT

import kiln

QUICK = {"--duration": 0, "--warmUp": 0}
X = np.float32([[1, 2, 3]])


@pytest.fixture
def trtexec(program, tmp_path, monkeypatch):
    """Runs trtexec, without its three seconds of timing, in a new folder that holds m.onnx and x.raw."""
    monkeypatch.chdir(tmp_path)
    save(AFFINE, "m.onnx")
    X.tofile("x.raw")

    def run(arguments, **options):
        quick = [f"{flag}={value}" for flag, value in QUICK.items() if flag not in arguments]
        return program("trtexec", *arguments.split(), *quick, **options)

    return run


def read_json(path):
    return json.loads(Path(path).read_text(), parse_constant=pytest.fail)


def test_the_summary_has_the_lines_that_scripts_read(trtexec):
    output = trtexec("--onnx=m.onnx --iterations=20 --percentile=50,99.5 --exportTimes=t.json", env={}).stdout
    lines = output.splitlines()
    assert re.fullmatch(
        r"&&&& RUNNING TensorRT\.trtexec \[TensorRT v10\d{4}\] \[b0\] # \S+ --onnx=m.onnx .*", lines[0]
    )
    assert lines[-1] == lines[0].replace("RUNNING", "PASSED")
    assert all(re.match(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[I\] ", line) for line in lines[1:-1])
    statistics = (
        "min = # ms, max = # ms, mean = # ms, median = # ms, percentile(50%) = # ms, percentile(99.5%) = # ms"
    )
    for line in [
        "Created engine with size: # MiB",
        "Engine built in # sec.",
        "Engine deserialized in # sec.",
        "Warmup completed 0 queries over 0 ms",
        "Timing trace has 20 queries over # s",
        "Average on 10 runs - GPU latency: # ms - Host latency: # ms (enqueue # ms)",
        "=== Performance summary ===",
        "Throughput: # qps",
        *(
            f"{label}: {statistics}"
            for label in ("Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency")
        ),
        "Total Host Walltime: # s",
        "Total GPU Compute Time: # s",
    ]:
        assert re.search(r"\] " + re.escape(line).replace(r"\#", r"[\d.e+-]+") + "\n", output), line

    times = sorted(query["computeMs"] for query in read_json("t.json"))
    printed = map(float, re.findall(r"= (\S+) ms", re.search("GPU Compute Time: min.*", output)[0]))
    expected = [times[0], times[-1], np.mean(times), np.median(times), times[9], times[19]]
    assert list(printed) == pytest.approx(expected, rel=1e-5)


def test_warm_up_duration_and_idle_time_are_kept_on_every_stream(trtexec):
    flags = "--warmUp=20 --duration=0.05 --idleTime=5 --iterations=1 --infStreams=2 --threads"
    trtexec(f"--onnx=m.onnx {flags} --includeDataTransfers --exportTimes=t.json")
    queries = read_json("t.json")
    assert queries[0]["startH2dMs"] >= 20
    span = max(query["endD2hMs"] for query in queries) - queries[0]["startH2dMs"]
    assert span >= 50
    assert 2 <= len(queries) <= 2 * (span / 5 + 1)


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("the flags have no effect on the CPU")


@pytest.mark.parametrize("exposed", [False, True])
def test_copies_overlap_with_compute_unless_exposed(trtexec, gpu, exposed):
    save("negate (float[1000000] x) => (float[1000000] y) { y = Neg(x) }", "m.onnx")
    trtexec(
        "--onnx=m.onnx --includeDataTransfers --iterations=60 --exportTimes=t.json" + " --exposeDMA" * exposed
    )
    queries = read_json("t.json")
    assert all(q["h2dMs"] > 0 and q["d2hMs"] > 0 and q["endH2dMs"] <= q["startComputeMs"] for q in queries)
    assert any(b["startH2dMs"] < a["endD2hMs"] for a, b in pairwise(queries)) != exposed


def test_how_runs_launch_and_wait_is_no_part_of_the_engine(trtexec, gpu):
    flags = "--noCudaGraph --noSpinWait --loadInputs=input:x.raw --dumpOutput"
    for source in ("--onnx=m.onnx --saveEngine=e --tacticSources=-cudnn --maxAuxStreams=0", "--loadEngine=e"):
        output = trtexec(f"{source} {flags}").stdout
        assert "CUDA graph: off; spin wait: off" in output
        assert " 1 4 9\n" in output
    assert [word in Path("e").read_bytes() for word in (b"cudnn", b"streams", b"spin_wait")] == [
        True,
        True,
        False,
    ]


def test_memory_is_sized_as_the_strategy_says(trtexec):
    save("square (float[n, n] x) => (float[n, n] y) { t = MatMul(x, x) y = MatMul(t, x) }", "m.onnx")
    profiles = "--profile=0 --minShapes=x:1x1 --maxShapes=x:64x64 --profile=1 --maxShapes=x:256x256"
    trtexec(f"--onnx=m.onnx {profiles} --saveEngine=e --skipInference --builderOptimizationLevel=0")
    sizes = []
    for strategy in ("runtime", "profile", "static"):
        output = trtexec(f"--loadEngine=e --shapes=x:16x16 --allocationStrategy={strategy}").stdout
        sizes.append(int(re.search(rf"intermediate values \({strategy}\): (\d+) bytes", output)[1]))
    assert 4 * 16**2 <= sizes[0] < 4 * 64**2 <= sizes[1] < 4 * 256**2 <= sizes[2]


def test_outputs_are_dumped_and_exported(trtexec):
    np.float32([[0.1, np.nan, 1]]).tofile("odd.raw")
    flags = "--loadInputs=in*:odd.raw --dumpOutput --exportOutput=o.json --dumpRawBindingsToFile"
    assert re.search(r"output: \(1x3\)\n.* 0.1 -?nan 3\n", trtexec(f"--onnx=m.onnx {flags}").stdout)
    assert read_json("o.json") == [
        {"name": "output", "dimensions": "1x3", "values": [float(np.float32(0.1)), None, 3]},
        {"name": "total", "dimensions": "1x1", "values": [None]},
    ]
    assert Path("input.input.1.3.fp32.raw").read_bytes() == Path("odd.raw").read_bytes()
    assert np.fromfile("output.output.1.3.fp32.raw", np.float32)[2] == 3


def test_odd_names_stay_valid_in_json_and_in_file_names(trtexec):
    model = parse(identity("float[n]"))
    model.graph.input[0].name = model.graph.node[0].input[0] = "in:0"
    model.graph.output[0].name = model.graph.node[0].output[0] = '../"y"'
    onnx.save(model, "m.onnx")
    X.tofile("c:x.raw")
    inputs = "--shapes=in:0:3 --loadInputs='in:0':c:x.raw"
    trtexec(f"--onnx=m.onnx {inputs} --exportOutput=o.json --dumpRawBindingsToFile")
    assert read_json("o.json") == [{"name": '../"y"', "dimensions": "3", "values": [1, 2, 3]}]
    assert Path("..__y_.output.3.fp32.raw").exists()


def test_four_bit_files_are_packed(trtexec):
    save("widen (int4[3] x) => (float[3] y, int4[3] z) { y = Cast<to = 1>(x) z = Identity(x) }", "m.onnx")
    Path("x.raw").write_bytes(b"\xe1\x07")
    trtexec("--onnx=m.onnx --loadInputs=x:x.raw --exportOutput=o.json --dumpRawBindingsToFile")
    assert [output["values"] for output in read_json("o.json")] == [[1, -2, 7]] * 2
    assert Path("z.output.3.int4.raw").read_bytes() == b"\xe1\x07"


def test_layers_and_their_times_are_reported(trtexec):
    flags = "--dumpProfile --exportProfile=p.json --exportLayerInfo=l.json --profilingVerbosity=detailed"
    output = trtexec(f"--onnx=m.onnx --skipInference {flags}").stdout
    assert "Performance summary" not in output
    assert re.search(r"=== Profile \(5 iterations \) ===\n.*Time\(ms\)(.*\n)+.* 100.0   Total", output)
    count, *times = read_json("p.json")
    layers = read_json("l.json")
    assert count == {"count": 5}
    assert [time["name"] for time in times] == [layer["Name"] for layer in layers["Layers"]]
    assert (
        layers["Bindings"] == [port["Name"] for port in layers["I/O Tensors"]] == ["input", "output", "total"]
    )
    assert layers["I/O Tensors"][0]["ProfileInfo"][0]["MaxShape"] == [1, 3]


@pytest.mark.parametrize(
    ("flags", "ranges", "run_at"),
    [
        ("", ["1x3 1x3 1x3"], "1x3"),
        ("--shapes=input:4x3", ["4x3 4x3 4x3"], "4x3"),
        ("--minShapes=input:2x3", ["2x3 2x3 2x3"], "2x3"),
        ("--minShapes=input:2x3 --maxShapes=input:8x3", ["2x3 8x3 8x3"], "8x3"),
        ("--optShapes=input:2x3 --maxShapes=input:8x3 --shapes=input:5x3", ["2x3 2x3 8x3"], "5x3"),
        ("--shapes=i*:2x3,*t:4x3", ["4x3 4x3 4x3"], "4x3"),
        ("--shapes=input:2x3,*:4x3", ["2x3 2x3 2x3"], "2x3"),
        (
            "--profile=0 --optShapes=*:2x3 --profile=1 --optShapes=*:6x3 --useProfile=1",
            ["2x3 2x3 2x3", "6x3 6x3 6x3"],
            "6x3",
        ),
    ],
)
def test_build_and_run_shapes_feed_each_other(trtexec, flags, ranges, run_at):
    output = trtexec(f"--onnx=m.onnx {flags} --dumpOptimizationProfile --dumpOutput").stdout
    printed = re.findall(r"Model input input \(profile \d\): min=(\S+), opt=(\S+), max=(\S+)", output)
    assert list(map(" ".join, printed)) == ranges
    assert f"output: ({run_at})" in output


def test_the_numbers_for_a_shape_tensor_are_its_values(trtexec):
    save("fill (int64[2] size) => (float[a, b] y) { y = ConstantOfShape(size) }", "m.onnx")
    flags = "--minShapes=size:1x1 --optShapes=size:2x3 --maxShapes=size:9x9 --dumpOutput"
    assert "y: (2x3)" in trtexec(f"--onnx=m.onnx {flags}").stdout
    assert "y: (4x5)" in trtexec(f"--onnx=m.onnx {flags} --shapes=size:4x5").stdout


def test_random_inputs_are_valid_repeatable_and_distinct(trtexec):
    def values(model, flags=""):
        trtexec(f"--onnx={save(model, 'm.onnx')} {flags} --exportOutput=o.json")
        return read_json("o.json")[0]["values"]

    assert set(values(LOOKUP, "--shapes=*:200")) == {10, 11, 12, 13, 14}
    assert values(SUBTRACT) == values(SUBTRACT) != [0, 0]
    floats = values(identity("float[200]"))
    assert -1 <= min(floats) < -0.9 < 0.9 < max(floats) <= 1


@pytest.mark.parametrize(
    ("flags", "types"),
    [
        ("--inputIOFormats=fp16:chw", "float16 float32 float32"),
        ("--fp16 --outputIOFormats=fp16:hwc8+chw", "float32 float16 float16"),
        ("--inputIOFormats=chw --outputIOFormats=fp32:chw,fp16:chw", "float32 float32 float16"),
    ],
)
def test_io_formats_set_each_type(trtexec, flags, types):
    trtexec(f"--onnx=m.onnx {flags} --saveEngine=m.plan")
    engine = kiln.load("m.plan")
    assert [port.dtype.name for port in engine.inputs + engine.outputs] == types.split()
    assert_array_equal(engine.run({"input": X})["output"], [[1, 4, 9]])


def test_io_formats_set_each_layout(trtexec):
    save("negate (float[n, 3, 2, 2] x) => (float[n, 3, 2, 2] y) { y = Neg(x) }", "m.onnx")
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2)
    x.transpose(0, 2, 3, 1).astype(np.float16).tofile("x.raw")
    want = np.pad(-x, [(0, 0), (0, 1), (0, 0), (0, 0)]).reshape(2, 2, 2, 2, 2).transpose(0, 1, 3, 4, 2)
    formats = "--inputIOFormats=fp16:dla_hwc4+hwc --outputIOFormats=chw2"
    run = "--shapes=x:2x3x2x2 --loadInputs=x:x.raw --exportOutput=o.json --dumpOptimizationProfile"
    run += " --dumpRawBindingsToFile"
    for source in [f"--onnx=m.onnx {formats} --saveEngine=e", "--loadEngine=e"]:
        assert "max=2x3x2x2" in trtexec(f"{source} {run}").stdout
        assert read_json("o.json") == [{"name": "y", "dimensions": "2x3x2x2", "values": list((-x).flat)}]
        assert_array_equal(np.fromfile("y.output.2.2.2.2.2.fp32.raw", np.float32), want.flat)
    trtexec(f"--onnx=m.onnx --inputIOFormats=fp16:hwc --outputIOFormats=fp16:hwc8 {run}")
    assert read_json("o.json")[0]["values"] == list((-x).flat)


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("", {"precision": "f32", "tf32": "on", "level": "3"}),
        ("--best --noTF32 --builderOptimizationLevel=0", {"precision": "f16", "tf32": "off", "level": "0"}),
        ("--bf16", {"precision": "bf16"}),
        ("--memPoolSize=workspace:4096MiB", {"workspace_limit": str(2**32)}),
        ("--memPoolSize=workspace:2GB,dlaSRAM:1", {"workspace_limit": str(2**31)}),
        ("--memPoolSize=workspace:1.5k", {"workspace_limit": "1536"}),
        ("--workspace=3", {"workspace_limit": str(3 * 2**20)}),
        ("--fp16 --stronglyTyped", {"precision": "f32"}),
        ("--fp16 --layerPrecisions=*:fp32", {"layer_type.0": None}),
        (
            "--fp16 --precisionConstraints=obey --layerPrecisions=output:fp16,*:fp32,gone:fp32",
            {"layer_type.0": "f16 for output", "layer_type.1": "f32 for total", "layer_type.2": None},
        ),
        (
            "--fp16 --precisionConstraints=prefer --layerOutputTypes=out*:fp32",
            {"layer_type.0": "f32 for output"},
        ),
        (
            "--fp16 --bf16 --precisionConstraints=obey --layerPrecisions=total:bf16",
            {"precision": "f16", "layer_type.0": "bf16 for total"},
        ),
        ("--precisionConstraints=prefer --layerPrecisions=*:fp16", {"layer_type.0": None}),
    ],
)
def test_build_flags_reach_the_engine(trtexec, flags, settings):
    trtexec(f"--onnx=m.onnx {flags} --saveEngine=m.plan --skipInference")
    recorded = kiln.load("m.plan").settings
    assert {name: recorded.get(name) for name in settings} == settings


def test_a_saved_engine_is_loaded(trtexec):
    trtexec("--onnx=m.onnx --saveEngine=m.plan --cpuOnly --dumpKernelText")
    assert any("struct" in path.read_text() for path in Path("m.plan.kernels").glob("*.cu"))
    assert any("sm_120" in target for target in kiln.load("m.plan").targets)
    assert " 1 4 9\n" in trtexec("--loadEngine=m.plan --loadInputs=input:x.raw --dumpOutput").stdout
    assert (
        f"kiln {kiln.__version__}\n&&&& PASSED" in trtexec("--loadEngine=m.plan --getPlanVersionOnly").stdout
    )
    assert "Throughput" not in trtexec("--loadEngine=m.plan --timeDeserialize").stdout


def test_the_timing_cache_is_kept_and_a_foreign_one_left_alone(trtexec):
    save(conv(64), "m.onnx")
    build = "--onnx=m.onnx --skipInference --timingCacheFile=c"
    if kiln.devices() != ["cpu"]:  # the CPU times nothing, and so never misses
        assert "lacks" in trtexec(f"{build} --errorOnTimingCacheMiss", status=1).stderr
    trtexec(f"{build} --noBuilderCache")
    assert not Path("c").exists()
    trtexec(build)
    trtexec(f"{build} --errorOnTimingCacheMiss")
    Path("c").write_bytes(b"another tool's")
    assert "left as it is" in trtexec(build).stderr
    assert Path("c").read_bytes() == b"another tool's"


def save_sum(weight, path):
    weights = ", ".join([str(weight)] * 32)
    return save(
        f"sum (float[1, 32] x) => (float[1, 1] y) <float[32, 1] w = {{{weights}}}> {{ y = MatMul(x, w) }}",
        path,
    )


def test_weights_are_stripped_refitted_and_pruned(trtexec):
    np.ones(32, np.float32).tofile("x.raw")
    run = "--loadInputs=x:x.raw --dumpOutput"
    assert (
        "[I] 32\n"
        in trtexec(f"--onnx={save_sum(1, 'm.onnx')} --stripWeights --saveEngine=e --timeRefit {run}").stdout
    )
    assert "refit" in trtexec("--loadEngine=e", status=1).stderr
    output = trtexec(f"--loadEngine=e --refitFromOnnx={save_sum(2, 'new.onnx')} --dumpRefit {run}").stdout
    assert "weight w: fp32 32x1" in output
    assert "[I] 64\n" in output
    assert "[I] 16\n" in trtexec(f"--onnx=m.onnx --sparsity=force {run}").stdout


def test_weights_behind_a_transpose_are_pruned(trtexec):
    nodes = "t = Transpose(w) y = MatMul(x, t)"
    save(f"f (float[1, 4] x) => (float[1, 1] y) <float[1, 4] w = {{1, 2, 4, 8}}> {{ {nodes} }}", "m.onnx")
    np.ones(4, np.float32).tofile("x.raw")
    assert "[I] 3\n" in trtexec("--onnx=m.onnx --sparsity=force --loadInputs=x:x.raw --dumpOutput").stdout


def test_marked_tensors_are_saved(trtexec):
    save("twice (float[1, 3] x) => (float[1, 3] y) { t = Neg(x) y = Add(t, t) }", "m.onnx")
    flags = (
        "--markDebug=t --saveDebugTensors=t:t.raw --saveAllDebugTensors=numpy,summary --exportOutput=o.json"
    )
    trtexec(f"--onnx=m.onnx --loadInputs=x:x.raw {flags}")
    assert Path("t.raw").read_bytes() == (-X).tobytes()
    assert_array_equal(np.load("0000_t.npy"), -X)
    assert read_json("tensor_summary.json")[0]["min"] == -3
    assert [output["name"] for output in read_json("o.json")] == ["y"]


def test_the_results_of_fused_layers_are_saved(trtexec):
    nodes = "t = MatMul(x, x) fused = Relu(t) u = MatMul(fused, x) y = Neg(u)"
    save(f"chain (float[2, 2] x) => (float[2, 2] y) {{ {nodes} }}", "m.onnx")
    np.float32([1, -2, 3, 4]).tofile("x.raw")
    trtexec(
        "--onnx=m.onnx --loadInputs=x:x.raw --markUnfusedTensorsAsDebugTensors --saveAllDebugTensors=string"
    )
    assert {path.name: path.read_text() for path in Path().glob("*.str")} == {"0000_fused.str": "0 0 15 10\n"}


@pytest.mark.parametrize(
    ("declaration", "got", "want", "algorithm", "line"),
    [
        ("float[2]", [1, 2], [1, 4], "l0", "(L0): 0.500000 [FAIL: >= threshold 0.5]"),
        ("float[2]", [1, 2], [1, 2.5], "l1", "(L1): 0.250000"),
        ("float[2]", [1, 2], [1, 2.5], "l2", "(L2): 0.125000"),
        ("float[2]", [1, 0], [0, 1], "cos", "(Cosine): 1.000000 [FAIL: >= threshold 0.5]"),
        ("float[2]", [0, 0], [0, 0], "cos", "(Cosine): 0.000000"),
        ("float[0]", [], [], "cos", "(Cosine): 0.000000"),
        ("float[2]", [np.nan, 1], [1, 1], "lInf", "(LInf): inf [FAIL: >= threshold 0.5]"),
        ("int64[1]", [7], [9], "lInf", "(LInf): 2.000000 [FAIL: >= threshold 0.5]"),
    ],
)
def test_validation(trtexec, declaration, got, want, algorithm, line):
    save(identity(declaration), "m.onnx")
    dtype = np.int64 if "int" in declaration else np.float32
    np.array(got, dtype).tofile("x.raw")
    np.array(want, dtype).tofile("y.raw")
    flags = f"--loadRefOutputs=y:y.raw --accuracyAlgorithm={algorithm} --accuracyThreshold=0.5"
    result = trtexec(f"--onnx=m.onnx --loadInputs=x:x.raw {flags}", status=int("FAIL" in line))
    assert f"Accuracy loss for tensor y {line}\n" in result.stdout
    assert "Throughput" in result.stdout
    assert ("Accuracy validation FAILED" in result.stderr) == ("FAIL" in line)


def test_the_worst_of_several_pairs_counts(trtexec):
    np.float32([9]).tofile("wrong.raw")
    np.float32([6]).tofile("right.raw")
    pairs = [
        f"--refPair={i} --loadInputs=input:x.raw --loadRefOutputs=total:{name}.raw"
        for i, name in enumerate(["wrong", "right"])
    ]
    result = trtexec(
        f"--onnx=m.onnx {' '.join(pairs)} --accuracyAlgorithm=l1 --accuracyThreshold=1", status=1
    )
    assert "total (L1): 3.000000 [FAIL" in result.stdout


PICTURES = """pictures (float[n, 3, h, w] input) => (float[n, 4, h, w] scores)
    <int64[4] size = {4, 3, 3, 3}> {
    k = ConstantOfShape<value = float[1] {0.25}>(size)
    ["/stem/Conv"] t = Conv<pads = [1, 1, 1, 1]>(input, k)
    ["/head/Softmax"] scores = Softmax<axis = 1>(t)
}"""
TOKENS = """tokens (int64[n, s] input_ids, int64[n, s] attention_mask) => (float[n, s] y)
    <float[5] table = {10, 11, 12, 13, 14}> {
    rows = Gather(table, input_ids)
    keep = Cast<to = 1>(attention_mask)
    y = Mul(rows, keep)
}"""
RANGE = "--minShapes=input:1x3x8x8 --optShapes=input:2x3x16x16 --maxShapes=input:4x3x32x32"
ONE_SHAPE = "--shapes=input:2x3x16x16"
HALF_IO = "--inputIOFormats=fp16:chw --outputIOFormats=fp16:chw"
NO_LIBRARIES = "--tacticSources=-CUDNN,-CUBLAS,-CUBLAS_LT"
STEADY = "--noDataTransfers --useCudaGraph --useSpinWait"
EXPORTS = "--exportProfile=p.json --exportLayerInfo=l.json --profilingVerbosity=detailed"


# The combinations of flags that public projects' instructions and scripts use, by the kind of project, with
# the flags that are expected to have no effect.
@pytest.mark.parametrize(
    ("flags", "idle"),
    [
        pytest.param(f"{ONE_SHAPE} --fp16", "", id="forum answer"),
        pytest.param(f"{RANGE} --fp16", "", id="training toolkit"),
        pytest.param(f"{RANGE} --skipInference --device=0", "", id="anomaly detector"),
        pytest.param(f"{ONE_SHAPE} --avgRuns=100 --fp16 --workspace=20480 --useCudaGraph", "", id="detector"),
        pytest.param(f"{RANGE} --fp16 --workspace=64 --buildOnly", "", id="segmentation"),
        pytest.param(
            f"--explicitBatch {RANGE} --workspace=40960 --buildOnly --fp16 --verbose",
            "--explicitBatch",
            id="super-resolution",
        ),
        pytest.param(
            f"--stronglyTyped --optShapes=input:2x3x16x16 {HALF_IO} --builderOptimizationLevel=5"
            f" {NO_LIBRARIES} --skipInference",
            "",
            id="video player",
        ),
        pytest.param(
            f"{ONE_SHAPE} --stronglyTyped {HALF_IO} {NO_LIBRARIES} --tilingOptimizationLevel=3",
            "",
            id="frame interpolation",
        ),
        pytest.param(f"{RANGE} --stronglyTyped --consistency", "--consistency", id="point clouds"),
        pytest.param(
            f"{ONE_SHAPE} --fp16 --verbose --dumpProfile --dumpLayerInfo --separateProfileRun {STEADY}",
            "--separateProfileRun",
            id="profiling notes",
        ),
        pytest.param(
            f"{ONE_SHAPE} --fp16 {EXPORTS} --maxAuxStreams=0 --builderOptimizationLevel=5 {STEADY}",
            "",
            id="bug report",
        ),
        pytest.param(
            f"{ONE_SHAPE} --memPoolSize=workspace:256M --noTF32 --builderOptimizationLevel=0 --iterations=1"
            f" {NO_LIBRARIES},-EDGE_MASK_CONVOLUTIONS,-JIT_CONVOLUTIONS --exportOutput=o.json --avgRuns=1",
            "EDGE_MASK_CONVOLUTIONS JIT_CONVOLUTIONS",
            id="board test",
        ),
        pytest.param(
            f"{ONE_SHAPE} --skipInference --fp16 --precisionConstraints=obey --useCudaGraph"
            " --layerPrecisions=*Softmax:fp32,/stem/Conv:fp32",
            "",
            id="driving model",
        ),
        pytest.param(
            f"{ONE_SHAPE} --fp16 --precisionConstraints=obey --layerPrecisions='*':fp32 --workspace=1024"
            " --iterations=200 --avgRuns=50",
            "",
            id="vision transformer",
        ),
        pytest.param(
            f"{ONE_SHAPE} --exportProfile=p.json --timingCacheFile=c --outputIOFormats=fp32:chw --fp16"
            " --allowGPUFallback --useSpinWait --separateProfileRun --useCudaGraph",
            "--allowGPUFallback --separateProfileRun",
            id="face landmarks",
        ),
        pytest.param(
            f"{ONE_SHAPE} --dumpProfile --workspace=90120 --noTF32 {NO_LIBRARIES} {EXPORTS}"
            " --exportOutput=o.json",
            "",
            id="embedded benchmark",
        ),
    ],
)
def test_command_lines_in_use(trtexec, flags, idle):
    result = trtexec(f"--onnx={save(PICTURES, 'm.onnx')} --saveEngine=e {flags}")
    assert ("[V]" in result.stdout) == ("--verbose" in flags)
    assert re.findall(r"(\S+) has no effect:", result.stderr) == idle.split()
    assert all(read_json(name) for name in re.findall(r"=(\w\.json)", flags))
    engine = kiln.load("e")
    assert engine.settings["precision"] == ("f16" if "--fp16" in flags else "f32")
    assert_array_equal(engine.run({"input": np.ones((2, 3, 16, 16), np.float32)})["scores"], 0.25)


def test_command_lines_in_use_for_text(trtexec):
    corners = " ".join(
        f"--{corner}Shapes='input_ids':1x{length},attention_mask:1x{length}"
        for corner, length in [("min", 1), ("opt", 16), ("max", 64)]
    )
    formats = "--inputIOFormats=int32:chw --outputIOFormats=fp16:chw"
    trtexec(f"--onnx={save(TOKENS, 'm.onnx')} --saveEngine=e --fp16 {corners} {formats}")
    assert [port.dtype.name for port in kiln.load("e").inputs] == ["int32", "int32"]
    assert (
        "y: (1x64)" in trtexec(f"--loadEngine=e --shapes=*:1x64 --avgRuns=500 {STEADY} --dumpOutput").stdout
    )
    assert "y: (1x8)" in trtexec("--loadEngine=e --stronglyTyped --optShapes=*:1x8 --dumpOutput").stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--fp61", "Unknown option: --fp61"),
        ("--saveengine=e", "did you mean '--saveEngine'"),
        ("--saveEngine e", "needs a value"),
        ("--fp16=false", "takes no value"),
        ("--fp16 --fp16", "given twice"),
        ("--streams=1 --infStreams=2", "given twice"),
        ("--shapes=input:224abc", "not a shape"),
        ("--iterations=10x", "not a number"),
        ("--memPoolSize=workspace:2XB", "not a size"),
        ("--memPoolSize=workspace:-1", "less than 0"),
        ("--memPoolSize=heap:1", "'heap' is not known"),
        ("--profile=1", "number them from 0"),
        ("--loadEngine=e", "exactly one"),
        ("--best --stronglyTyped", "exclude each other"),
        ("--inputIOFormats=fp16:dla_hwc4", "use the layout chw"),
        ("--inputIOFormats=fp16:hwc7", "hwc7"),
        ("--int8 --fp8", "exclude each other"),
        ("--fp16 --useDLACore=0 --allowGPUFallback", "no DLA"),
        ("--safe", "not certified"),
        ("--loadRefOutputs=total:x.raw --accuracyThreshold=1", "needs --loadInputs"),
        ("--loadInputs=input:x.raw --loadRefOutputs=total:x.raw", "needs an --accuracyThreshold"),
        ("--accuracyAlgorithm=l1 --atol=1", "only to --accuracyAlgorithm=l0"),
        ("--refPair=0 --loadInputs=input:x.raw", "at least two pairs"),
        ("--remoteAutoTuningConfig=ssh://me:se@cret@host", "ssh://***:***@host"),
        ("--tacticSources=-cudnm", "did you mean 'CUDNN'"),
        ("--loadInputs=input:", "the name of a file is empty"),
        ("--tilingOptimizationLevel=4", "more than 3"),
        ("--useCudaGraph --noCudaGraph", "exclude each other"),
    ],
)
def test_bad_command_lines_fail_briefly(trtexec, flags, message):
    result = trtexec(f"--onnx=m.onnx {flags}", status=1)
    output = result.stdout + result.stderr
    assert message in output
    assert len(output.splitlines()) <= 3
    assert not re.search("FAILED|cret", output)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--onnx=m.onnx --dumpRefit", "refittable"),
        ("--onnx=m.onnx --plugins=a.so --staticPlugins=b.so", "a.so"),
        ("--onnx=missing.onnx", "missing.onnx"),
        ("--loadEngine=trt.plan", "a TensorRT plan"),
        ("--onnx=m.onnx --shapes=inptu:1x3", "did you mean 'input'"),
        ("--onnx=m.onnx --shapes=input:1x3x1x1x1x1x1x1x1", "'input'"),
        ("--onnx=m.onnx --useProfile=1", "no profile 1"),
        (
            "--onnx=m.onnx --inputIOFormats=fp16:chw --loadInputs=input:x.raw",
            "needs 6 bytes, but the file holds 12",
        ),
        ("--onnx=m.onnx --outputIOFormats=chw,chw,chw", "has 2 outputs"),
        ("--onnx=m.onnx --precisionConstraints=obey --layerPrecisions=*:fp16", "not permitted"),
        ("--onnx=m.onnx --saveEngine=m.onnx", "would be overwritten"),
        ("--onnx=m.onnx --exportOutput=/dev/full", "cannot write"),
        ("--onnx=m.onnx --device=99", "[E]"),
    ],
)
def test_failed_runs_say_why(trtexec, flags, message):
    Path("trt.plan").write_bytes(b"ftrt" + bytes(100))
    result = trtexec(flags, status=1)
    assert message in result.stderr
    assert result.stdout.splitlines()[-1].startswith("&&&& FAILED")


def test_help_is_no_failure(program):
    assert "--saveEngine=FILE" in program("trtexec").stdout


SEVENS = """
#include "kiln/plugin.h"
void kiln_register_plugins() {
  for (const char* name : {"Neg", "Seven"}) {
    kiln::register_plugin({.name = name,
                           .infer = [](const auto& inputs, const auto&) { return inputs; },
                           .cpu = [](const auto& call) { *static_cast<float*>(call.outputs[0].data) = 7; }});
  }
}"""


@pytest.mark.skipif(not COMPILER.exists(), reason="needs the compiler")
def test_the_commands_load_plugins_that_override_operators_only_if_asked(cli, program):
    Path("p.cpp").write_text(SEVENS)
    options = ["-std=c++20", "-fPIC", "-shared", "-I", ROOT / "include", "-L", LIBRARIES]
    subprocess.run([COMPILER, *options, "p.cpp", "-lkiln_core", "-o", "p.so"], check=True)
    save("f (float[1] x) => (float[1] y) { t = com.example.Seven(x) y = Neg(t) }", "m.onnx")
    cli("bench m.onnx --plugin p.so --seconds 0 -o y.npy")
    assert np.load("y.npy") == -7
    flags = ["--onnx=m.onnx", "--staticPlugins=p.so", "--duration=0", "--warmUp=0", "--dumpOutput"]
    assert "[I] -7\n" in program("trtexec", *flags).stdout
    assert "[I] 7\n" in program("trtexec", *flags, "--enablePluginOverride").stdout
