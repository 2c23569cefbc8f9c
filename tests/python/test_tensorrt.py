"""The tensorrt module, as programs written for TensorRT use it."""

import gc
import io
import json
from importlib.machinery import PathFinder
from pathlib import Path

import numpy as np
import pytest
from trt_programs import Buffer, Program, run

import kiln
import tensorrt as trt

SQUARE = "(float[n, 4] x) => (float[n, 4] y) { square = Mul(x, x) y = Softmax(square) }"
X = np.arange(8, dtype=np.float32).reshape(2, 4) / 4
Y = np.exp(X * X) / np.exp(X * X).sum(1, keepdims=True)
WEIGHT = np.random.default_rng(0).standard_normal((64, 32), np.float32)
ROWS = np.random.default_rng(1).standard_normal((8, 64), np.float32)


@pytest.fixture
def program():
    program = Program()
    assert program.parse(SQUARE)
    program.profile("x", (1, 4), (2, 4), (3, 4))
    return program


@pytest.fixture
def dense():
    """Two products by hand; the weight of the first is refittable under a name."""
    program = Program()
    network, plain = program.network, trt.MatrixOperation.NONE
    weight = network.add_constant(WEIGHT.shape, WEIGHT)
    weight.name = "weight"
    program.product = network.add_matrix_multiply(
        network.add_input("x", trt.float32, ROWS.shape), plain, weight.get_output(0), plain
    )
    hidden = program.product.get_output(0)
    hidden.name = "hidden"
    network.mark_output(
        network.add_matrix_multiply(hidden, plain, program.constant(np.eye(32)), plain).get_output(0)
    )
    return program


def test_it_does_not_come_with_the_kiln_package():
    assert PathFinder.find_spec("tensorrt", [str(Path(kiln.__file__).parents[1])]) is None


def test_the_usual_program(program):
    assert [(layer.name, layer.type) for layer in program.network] == [
        ("square", trt.LayerType.ELEMENTWISE),
        ("y", trt.LayerType.SOFTMAX),
    ]
    assert program.network.get_output(0).shape == (-1, 4)
    program.network.name = "squares"
    engine = program.engine()
    assert (engine.name, list(engine), hasattr(engine, "num_bindings")) == ("squares", ["x", "y"], False)
    assert engine.get_tensor_profile_shape("x", 0) == [(1, 4), (2, 4), (3, 4)]
    context = engine.create_execution_context()
    del engine, program.builder, program.network, program.config, program.parser
    gc.collect()
    assert (context.infer_shapes(), context.get_tensor_shape("y")) == (["x"], (-1, 4))
    assert context.set_input_shape("x", X.shape)
    assert (
        context.get_tensor_shape("y"),
        context.get_tensor_strides("y"),
        context.get_max_output_size("y"),
    ) == ((2, 4), (4, 1), 32)
    x, y = Buffer(X), Buffer(np.zeros_like(X))
    assert context.execute_v2([x.pointer, y.pointer])
    np.testing.assert_allclose(y.get(), Y, rtol=1e-5)
    assert program.log.take() == ""


def test_misuse_is_logged_and_returned(program):
    engine = program.engine()
    context = engine.create_execution_context()
    for attempt, result, message in [
        (lambda: engine.get_tensor_mode("z"), trt.TensorIOMode.NONE, "no tensor named 'z'"),
        (lambda: engine.get_tensor_shape("z").__len__(), -1, "no tensor named 'z'"),
        (lambda: engine.get_tensor_format("x", 1), trt.TensorFormat.LINEAR, "no profile 1"),
        (lambda: context.execute_async_v3(0), False, "shape of input 'x' is not set"),
        (lambda: context.set_input_shape("y", (2, 4)), False, "none of the inputs"),
        (lambda: context.set_input_shape("x", (4, 4)), False, "outside the range"),
        (
            lambda: context.set_input_shape("x", (2, 4)) and context.execute_async_v3(0),
            False,
            "'x' has no address",
        ),
        (lambda: context.execute_v2([1]), False, "1 pointers are given for 2"),
        (lambda: trt.Runtime(program.log).deserialize_cuda_engine(b"ptrt" * 64), None, "engine"),
        (lambda: program.config.create_timing_cache(b"junk"), None, "cache"),
        (lambda: program.config.set_tactic_sources(1 << 20), False, "not a mask"),
    ]:
        assert attempt() == result
        assert message in program.log.take()
    with pytest.raises(RuntimeError, match="min <= opt <= max"):
        program.profile("x", (2, 4), (1, 4), (3, 4))
    with pytest.raises(AttributeError, match="no setting"):
        program.config.max_workspace_size = 1


def test_an_error_recorder_takes_the_errors_of_what_its_owner_makes(program):
    class Recorder(trt.IErrorRecorder):
        def report_error(self, val, desc):
            errors.append(desc)

    errors, runtime = [], trt.Runtime(program.log)
    runtime.error_recorder = Recorder()
    runtime.max_threads = 0
    assert not runtime.deserialize_cuda_engine(program.plan()).create_execution_context().execute_async_v3(0)
    assert (["at least 1" in errors[0], "is not set" in errors[1]], program.log.take()) == ([True, True], "")


def test_the_parser_says_which_nodes_it_cannot_take():
    program = Program()
    program.parse("(float[2] x) => (float[2] y) { a = Neg(x) b = Frobnicate(a) c = Abs(b) y = Relu(c) }")
    parser = trt.OnnxParser(program.network, program.log)
    assert (parser.supports_operator("Conv"), parser.supports_operator("Frobnicate")) == (True, False)
    assert not parser.supports_model_v2(program.model)
    error = parser.get_error(0)
    assert (error.code(), error.node(), error.node_name(), error.node_operator()) == (
        trt.ErrorCode.UNSUPPORTED_NODE,
        1,
        "b",
        "Frobnicate",
    )
    runs = [
        (parser.is_subgraph_supported(i), parser.get_subgraph_nodes(i)) for i in range(parser.num_subgraphs)
    ]
    assert runs == [(True, [0]), (False, [1]), (True, [2, 3])]


def test_a_model_is_parsed_in_steps_with_other_initializers():
    first, program, weight = Program(), Program(), np.float32([1, 2, 3, 4])
    first.parse("(float[2, 4] x) => (float[2, 4] y) <float[4] w = {0, 0, 0, 0}> { y = Mul(x, w) }")
    parser = trt.OnnxParser(program.network, program.log)
    assert not parser.parse_model_proto()
    assert parser.load_model_proto(first.model)
    assert not parser.load_initializer("w", weight.ctypes.data, 12)
    assert parser.load_initializer("w", weight.ctypes.data, 16) and parser.parse_model_proto()
    np.testing.assert_array_equal(run(program.engine().create_execution_context(), x=X)[0], X * weight)


def test_parser_errors_and_a_missing_profile():
    program = Program()
    assert not program.parse("(float[2] x) => (float[2] y) { y = Frobnicate(x) }")
    assert "Frobnicate" in program.parser.get_error(program.parser.num_errors - 1).desc()
    assert program.parse(SQUARE)
    assert program.plan() is None
    assert "'x' is dynamic" in program.log.take()


@pytest.mark.parametrize(
    ("setting", "value", "builds", "message"),
    [
        ("default_device_type", trt.DeviceType.DLA, False, "DLA"),
        ("engine_capability", trt.EngineCapability.SAFETY, False, "safety"),
        ("runtime_platform", trt.RuntimePlatform.WINDOWS_AMD64, False, "Linux"),
        ("flags", 1 << int(trt.BuilderFlag.SAFETY_SCOPE), False, "safety"),
        ("flags", 1 << int(trt.BuilderFlag.SPARSE_WEIGHTS), True, "even without it"),
        ("profile_stream", 7, True, "stream of their own"),
    ],
)
def test_a_setting_without_effect_says_so_once(program, setting, value, builds, message):
    default = getattr(program.config, setting)
    setattr(program.config, setting, value)
    assert getattr(program.config, setting) == value
    assert (program.plan() is not None) == builds
    assert [message in line for line in program.log.lines] == [True]
    program.config.reset()
    assert (getattr(program.config, setting), program.config.num_optimization_profiles) == (default, 0)


def test_settings_inside_a_network_that_do_nothing_say_so(dense):
    dense.product.metadata = "first"
    dense.product.get_output(0).dtype = trt.float16
    assert dense.plan() is not None
    assert [line.split(" has no effect")[0].split(" of ")[0] for line in dense.log.lines] == [
        "the metadata",
        "the type or format",
    ]


def test_settings_reach_the_engine(program):
    program.config.set_flag(trt.BuilderFlag.FP16)
    program.config.clear_flag(trt.BuilderFlag.TF32)
    program.config.builder_optimization_level = 9
    program.config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 4096)
    settings = kiln.load(bytes(program.plan())).settings
    assert [settings[name] for name in ("precision", "tf32", "level", "workspace_limit")] == [
        "f16",
        "off",
        "5",
        "4096",
    ]


def test_compute_capabilities_need_no_such_gpu():
    program = Program()
    program.parse("(float[4] x) => (float[4] y) { y = Neg(x) }")
    program.config.num_compute_capabilities = 1
    assert program.config.set_compute_capability(trt.ComputeCapability.SM75, 0)
    assert "cuda sm_75" in kiln.load(bytes(program.plan())).targets


@pytest.mark.skipif(kiln.devices() == ["cpu"], reason="needs a GPU")
def test_settings_reach_the_gpu():
    program = Program()
    program.parse(
        "(float[64, 64] x) => (float[64, 64] y, float[64, 64] z) { y = Softmax(x) z = MatMul(x, x) }"
    )
    assert program.engine().num_aux_streams == 1
    program.config.max_aux_streams = 0
    assert program.engine().num_aux_streams == 0
    assert b"cudnn" not in bytes(program.plan())
    assert program.config.set_tactic_sources(
        program.config.get_tactic_sources() & ~(1 << int(trt.TacticSource.CUDNN))
    )
    assert b"cudnn" in bytes(program.plan())  # the knob that keeps it out
    assert program.log.take() == ""


@pytest.mark.skipif(kiln.devices() == ["cpu"], reason="the CPU compiles nothing")
def test_a_runtime_cache_gets_the_kernels_of_an_engine_without_any(program):
    plan = kiln.build(program.model, device="cpu", shapes={"x": X.shape}).serialize()
    saved = b""
    for _ in range(2):
        engine = trt.Runtime(program.log).deserialize_cuda_engine(plan)
        config = engine.create_runtime_config()
        cache = config.create_runtime_cache()
        assert cache.deserialize(saved) and config.set_runtime_cache(cache)
        np.testing.assert_allclose(run(engine.create_execution_context(config), x=X)[0], Y, rtol=1e-5)
        assert saved in (b"", bytes(cache.serialize()))
        saved = bytes(cache.serialize())
    assert b"ELF" in saved


def test_tiling_is_timed_for_the_cache_that_is_allowed():
    program = Program()
    x = program.network.add_input("x", trt.float32, (16, 16, 16, 16))
    for _ in range(3):
        x = program.network.add_pooling_nd(x, trt.PoolingType.MAX, (3, 3)).get_output(0)
    program.network.mark_output(x)
    config, entries = program.config, []
    config.builder_optimization_level, config.max_num_tactics = 1, 1
    config.set_flag(trt.BuilderFlag.DISABLE_COMPILATION_CACHE)
    for level, limit in [("NONE", 200 << 10), ("FAST", 1 << 30), ("FAST", 200 << 10)]:
        config.tiling_optimization_level, config.l2_limit_for_tiling = (
            trt.TilingOptimizationLevel[level],
            limit,
        )
        config.set_timing_cache(config.create_timing_cache(b""), ignore_mismatch=False)
        assert program.plan() is not None
        entries.append(len(config.get_timing_cache().queryKeys()))
    assert entries[0] == entries[1] < entries[2]


def test_a_plan_goes_through_streams(program):
    class Stream(trt.IStreamWriter, trt.IStreamReaderV2):
        def write(self, data):
            return file.write(data)

        def read(self, size, stream):
            return file.read(min(size, 100))

    file = io.BytesIO()
    assert program.builder.build_serialized_network_to_stream(program.network, program.config, Stream())
    file.seek(0)
    assert list(trt.Runtime(program.log).deserialize_cuda_engine(Stream())) == ["x", "y"]


@pytest.mark.skipif(kiln.devices() == ["cpu"], reason="needs a GPU")
def test_the_consumed_event_follows_the_run(program):
    cuda = pytest.importorskip("cupy").cuda
    context, before, consumed = program.engine().create_execution_context(), cuda.Event(), cuda.Event()
    assert context.set_input_consumed_event(consumed.ptr)
    before.record()
    run(context, x=X)
    assert cuda.get_elapsed_time(before, consumed) > 0  # it raises for an event that was never recorded


def test_the_entries_of_a_timing_cache_can_be_edited(program):
    entries = kiln.TimingCache()
    entries.insert("aa", "4 fast")
    entries.insert("bb", "8 slow tile=64")
    cache = program.config.create_timing_cache(entries.serialize())
    first, second = cache.queryKeys()
    assert cache.update(first, cache.query(second))
    assert not cache.update(trt.TimingCacheKey.parse("0xcc"), cache.query(second))
    assert b"aa 4 slow tile=64" in bytes(cache.serialize())


def test_layer_precision(dense):
    def error():
        return kiln.loss(run(dense.engine().create_execution_context(), x=ROWS)[0], ROWS @ WEIGHT)

    dense.product.precision = trt.bfloat16
    assert error() < 1e-6
    assert "OBEY_PRECISION_CONSTRAINTS" in dense.log.take()
    dense.config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    assert error() > 1e-4


@pytest.mark.skipif(kiln.devices() == ["cpu"], reason="the CPU times nothing")
def test_timing_cache():
    program = Program()
    x = program.network.add_input("x", trt.float32, (1, 32, 32, 32))
    program.network.mark_output(
        program.network.add_convolution_nd(x, 32, (3, 3), np.ones(9216, np.float32)).get_output(0)
    )
    program.config.builder_optimization_level = 3
    program.config.set_flag(trt.BuilderFlag.DISABLE_COMPILATION_CACHE)
    program.config.set_flag(trt.BuilderFlag.ERROR_ON_TIMING_CACHE_MISS)
    program.config.set_timing_cache(program.config.create_timing_cache(b""), ignore_mismatch=False)
    assert program.plan() is None
    assert "timing cache lacks" in program.log.take()
    with program.config.get_timing_cache().serialize() as saved:
        merged = program.config.create_timing_cache(b"")
        assert merged.combine(program.config.create_timing_cache(saved), ignore_mismatch=True)
    program.config.set_timing_cache(merged, ignore_mismatch=False)
    assert program.plan() is not None


@pytest.mark.parametrize("goes_on", [True, False])
def test_progress_nests_and_cancels(program, goes_on):
    class Monitor(trt.IProgressMonitor):
        def __init__(self):
            self.open, self.parents = [], set()

        def phase_start(self, phase_name, parent_phase, num_steps):
            assert parent_phase is None or parent_phase in self.open
            self.open.append(phase_name)
            self.parents.add(parent_phase)

        def phase_finish(self, phase_name):
            self.open.remove(phase_name)

        def step_complete(self, phase_name, step):
            return goes_on

    monitor = program.config.progress_monitor = Monitor()
    assert (program.plan() is not None) == goes_on
    assert (monitor.open, {None, "build"} <= monitor.parents) == ([], True)
    assert ("cancelled" in program.log.take()) != goes_on


def test_profiles(program):
    program.profile("x", (5, 4), (5, 4), (6, 4))
    context = program.engine().create_execution_context()
    assert not context.set_input_shape("x", (6, 4))
    assert context.set_optimization_profile_async(1, 0)
    np.testing.assert_allclose(run(context, x=np.tile(X, (3, 1)))[0], np.tile(Y, (3, 1)), rtol=1e-5)
    with pytest.raises(RuntimeError, match="no profile 2"):
        context.set_optimization_profile_async(2, 0)


def test_shape_tensor():
    program = Program()
    program.parse("(float[2, 4] x, int64[2] size) => (float[a, b] y) { y = Reshape(x, size) }")
    assert [program.network.get_input(i).is_shape_tensor for i in range(2)] == [False, True]
    profile = program.builder.create_optimization_profile()
    profile.set_shape_input("size", (1, 1), (2, 4), (8, 8))
    program.config.add_optimization_profile(profile)
    engine = program.engine()
    assert engine.get_tensor_profile_values(0, "size") == [[1, 1], [2, 4], [8, 8]]
    context = engine.create_execution_context()
    for size in ([4, 2], [1, 8]):
        values = np.array(size)
        context.set_tensor_address("size", values.ctypes.data)
        assert (context.get_tensor_shape("y"), context.get_max_output_size("y")) == (size, X.nbytes)
        np.testing.assert_array_equal(run(context, x=X, size=size)[0], X.reshape(size))


def test_an_output_for_shapes_goes_to_the_host(program):
    shape = program.network.add_shape(program.network.get_output(0)).get_output(0)
    shape.name = "shape"
    assert program.network.mark_output_for_shapes(shape)
    engine = program.engine()
    assert (engine.is_shape_inference_io("shape"), engine.get_tensor_location("shape")) == (
        True,
        trt.TensorLocation.HOST,
    )
    context, sizes, buffers = engine.create_execution_context(), np.zeros(2, np.int64), [Buffer(X), Buffer(X)]
    assert context.set_input_shape("x", X.shape)
    assert context.execute_v2([*(each.pointer for each in buffers), sizes.ctypes.data])
    assert sizes.tolist() == [2, 4]


def test_a_port_of_four_bits_is_refused():
    program = Program()
    x = program.network.add_input("x", trt.int4, (8,))
    program.network.mark_output(program.network.add_cast(x, trt.float32).get_output(0))
    assert program.engine() is None
    assert "4-bit" in program.log.take()


def test_formats_and_types_of_ports():
    program = Program()
    program.parse("(float[1, 3, 2, 5] x) => (float[1, 3, 2, 5] y) { y = Neg(x) }")
    x, y = program.network.get_input(0), program.network.get_output(0)
    x.dtype, x.allowed_formats, y.name = trt.float16, 1 << int(trt.TensorFormat.HWC8), "negated"
    engine = program.engine()
    queries = ["shape", "dtype", "format", "vectorized_dim", "components_per_element", "bytes_per_component"]
    assert [getattr(engine, f"get_tensor_{query}")("x") for query in queries] == [
        (1, 3, 2, 5),
        trt.float16,
        trt.TensorFormat.HWC8,
        1,
        8,
        2,
    ]
    assert engine.get_tensor_vectorized_dim("negated") == -1
    context = engine.create_execution_context()
    assert context.get_tensor_strides("x") == (10, 1, 5, 1)
    given, result = (
        Buffer(np.arange(80, dtype=np.float16).reshape(1, 2, 5, 8)),
        Buffer(np.zeros((1, 3, 2, 5), np.float32)),
    )
    assert context.execute_v2([given.pointer, result.pointer])
    np.testing.assert_array_equal(result.get(), -np.moveaxis(given.array[..., :3], 3, 1))


@pytest.mark.parametrize(("verbosity", "kind"), [("DETAILED", dict), ("LAYER_NAMES_ONLY", str)])
def test_inspector(dense, verbosity, kind):
    dense.config.profiling_verbosity = trt.ProfilingVerbosity[verbosity]
    engine, formats = dense.engine(), trt.LayerInformationFormat
    inspector = engine.create_engine_inspector()
    layers = [json.loads(inspector.get_layer_information(i, formats.JSON)) for i in range(engine.num_layers)]
    assert {type(layer) for layer in layers} == {kind}
    assert json.loads(inspector.get_engine_information(formats.JSON))["Layers"] == layers
    assert len(inspector.get_engine_information(formats.ONELINE).splitlines()) == len(layers)


def test_the_inspector_shows_a_contexts_shapes(program):
    program.config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    engine = program.engine()
    inspector, context = engine.create_engine_inspector(), engine.create_execution_context()
    assert "f32 2x4" in inspector.get_engine_information(trt.LayerInformationFormat.ONELINE)
    inspector.execution_context = context
    assert "f32 2x4" in inspector.get_engine_information(trt.LayerInformationFormat.ONELINE)
    assert context.set_input_shape("x", (3, 4))
    assert "f32 3x4" in inspector.get_engine_information(trt.LayerInformationFormat.ONELINE)


def test_a_fault_is_logged_once_and_refuses_no_run():
    program = Program()
    assert program.parse("(float[3] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }")
    context = program.engine().create_execution_context()
    x, wild, tame, y = map(Buffer, [np.float32([5, 6, 7]), [0, 99], [2, 1], np.float32([0, 0])])
    assert context.execute_v2([x.pointer, wild.pointer, y.pointer])
    assert "an index is out of range" in program.log.take()
    assert context.execute_async_v3(0)
    y.get()
    assert context.execute_v2([x.pointer, tame.pointer, y.pointer])
    assert (y.get().tolist(), program.log.take().count("an index is out of range")) == ([7, 6], 1)


def test_the_profiler_and_debug_tensors(dense):
    seen = {}

    class Observer(trt.IProfiler, trt.IDebugListener):
        def report_layer_time(self, layer_name, ms):
            seen[layer_name] = ms

        def process_debug_tensor(self, addr, location, type, shape, name, stream):
            seen[name] = shape

    assert dense.network.mark_debug(dense.product.get_output(0))
    engine = dense.engine()
    assert (engine.num_io_tensors, engine.is_debug_tensor("hidden")) == (2, True)
    context = engine.create_execution_context()
    context.profiler = Observer()
    context.set_debug_listener(context.profiler)
    assert kiln.loss(run(context, x=ROWS)[0], ROWS @ WEIGHT) < 1e-6
    assert seen.pop("hidden") == (8, 32)
    assert len(seen) == engine.num_layers


def test_callers_memory(dense):
    context = dense.engine().create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    size = context.update_device_memory_size_for_shapes()
    memory = Buffer(np.zeros(size + 256, np.uint8))
    with pytest.raises(AssertionError, match="the context was given 0"):
        run(context, x=ROWS)
    context.set_device_memory(memory.pointer + -memory.pointer % 256, size)
    assert kiln.loss(run(context, x=ROWS)[0], ROWS @ WEIGHT) < 1e-6
    assert memory.get().any()


def test_refit_keeps_contexts_and_fills_a_stripped_plan(dense):
    dense.network.set_weights_name(WEIGHT, "first")
    dense.config.set_flag(trt.BuilderFlag.STRIP_PLAN)
    direct = dense.builder.build_engine_with_config(dense.network, dense.config)
    assert "first" in trt.Refitter(direct, dense.log).get_missing_weights()
    engine = dense.engine()
    assert engine.get_tensor_shape(engine[1]) == (8, 32)
    refitter = trt.Refitter(engine, dense.log)
    early = engine.create_execution_context()
    assert engine.get_engine_stat(trt.EngineStat.STRIPPED_WEIGHTS_SIZE) == WEIGHT.nbytes + 32 * 32 * 4
    first, second = refitter.get_missing_weights()
    assert (first, refitter.get_weights_prototype(first).size) == ("first", WEIGHT.size)
    assert not refitter.set_named_weights(first, WEIGHT[1:])
    assert refitter.set_named_weights(first, WEIGHT)
    assert not refitter.refit_cuda_engine()
    assert refitter.set_named_weights(second, np.eye(32, dtype=np.float32))
    assert refitter.refit_cuda_engine()
    context = engine.create_execution_context()
    assert kiln.loss(run(context, x=ROWS)[0], ROWS @ WEIGHT) < 1e-6
    assert refitter.set_weights("weight", trt.WeightsRole.CONSTANT, -WEIGHT)
    assert refitter.refit_cuda_engine_async(0)
    for each in (context, early):
        assert kiln.loss(run(each, x=ROWS)[0], -ROWS @ WEIGHT) < 1e-6


def test_only_marked_weights_are_refitted_individually(dense):
    dense.network.set_weights_name(WEIGHT, "first")
    assert dense.network.mark_weights_refittable("first")
    dense.config.set_flag(trt.BuilderFlag.REFIT_INDIVIDUAL)
    assert trt.Refitter(dense.engine(), dense.log).get_all_weights() == ["first"]


def test_refit_from_onnx():
    graph = "(float[2, 4] x) => (float[2, 4] y) <float[4] w = {%s}> { y = Mul(x, w) }"
    program, other = Program(), Program()
    assert program.parse(graph % "1, 1, 1, 1") and other.parse(graph % "1, 2, 3, 4")
    program.config.set_flag(trt.BuilderFlag.REFIT)
    engine = program.engine()
    refitter = trt.Refitter(engine, program.log)
    assert trt.OnnxParserRefitter(refitter, program.log).refit_from_bytes(other.model)
    assert refitter.refit_cuda_engine()
    np.testing.assert_array_equal(run(engine.create_execution_context(), x=X)[0], X * [1, 2, 3, 4])
