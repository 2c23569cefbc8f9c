"""Times one call of a tiny and of a large model through each of kiln's interfaces.

Both are denoisers with seeded weights. With changing shapes, each call has another width than the one before.
The first row is the engine's own time, and the others are what a call takes beyond it. On a GPU the engines
are fp16 with fp32 inputs and outputs, and CuPy holds the device memory.
"""

import argparse
import importlib
import importlib.util
import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import kiln

PROGRAMS = Path(kiln.__file__).parents[2] / "bin"
STAND_IN = Path(__file__).parents[1] / "python" / "standin"
ENGINE_ALONE = "The engine alone"
LEAST_ROUNDS = 3

# Ways of calling, and their seconds for one call.
Times = Iterator[tuple[str, float]]


@dataclass(frozen=True)
class Denoiser:
    name: str
    channels: tuple[int, ...]
    height: int
    width: int

    def model(self) -> onnx.ModelProto:
        random = np.random.default_rng(0)
        nodes, weights, value = [], [], "x"
        for i, (inputs, outputs) in enumerate(itertools.pairwise([3, *self.channels, 3])):
            filters = random.normal(0, (9 * inputs) ** -0.5, (outputs, inputs, 3, 3)).astype(np.float32)
            weights.append(numpy_helper.from_array(filters, f"w{i}"))
            nodes.append(helper.make_node("Conv", [value, f"w{i}"], [f"sums{i}"], pads=[1] * 4))
            nodes.append(helper.make_node("Relu", [f"sums{i}"], [value := f"layer{i}"]))
        nodes.append(helper.make_node("Sub", ["x", value], ["y"]))
        x, y = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 3, "h", "w"]) for name in "xy"
        )
        graph = helper.make_graph(nodes, self.name, [x], [y], weights)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 20)])


MODELS = [Denoiser("Tiny", (8,), 16, 32), Denoiser("Large", (32,) * 4, 720, 1280)]


@dataclass(frozen=True)
class Job:
    engine: Path
    device: str
    shapes: list[tuple[int, ...]]
    seconds: float

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    def host_arrays(self) -> list[np.ndarray]:
        return [np.full(shape, 0.5, np.float32) for shape in self.shapes]

    def device_arrays(self) -> list[tuple[Any, Any]]:
        """An input and an output of each shape."""
        library = importlib.import_module("cupy") if self.on_gpu else np
        return [(library.asarray(x), library.empty(x.shape, x.dtype)) for x in self.host_arrays()]

    def median(self, call: Callable[[Any], object], arguments: list[Any]) -> float:
        rounds: list[float] = []
        end = time.perf_counter() + self.seconds
        while (start := time.perf_counter()) < end or len(rounds) <= LEAST_ROUNDS:
            for argument in arguments:
                call(argument)
            rounds.append((time.perf_counter() - start) / len(arguments))
        return statistics.median(rounds[1:])


def output_of(program: str, *arguments: object) -> str:
    command = [str(part) for part in (PROGRAMS / program, *arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def native(job: Job) -> Times:
    height, widths = job.shapes[0][2], [shape[3] for shape in job.shapes]
    for line in output_of(
        "bench_call_times", job.engine, job.device, job.seconds, height, *widths
    ).splitlines():
        name, seconds = line.split(": ")
        yield name, float(seconds)


def python(job: Job) -> Times:
    engine = kiln.load(job.engine, device=job.device)
    yield (
        "Python, device memory",
        job.median(lambda pair: engine.run({"x": pair[0]}, {"y": pair[1]}), job.device_arrays()),
    )
    yield "Python, host memory", job.median(lambda x: engine.run({"x": x}), job.host_arrays())


def stand_in(job: Job) -> Times:
    trt = importlib.import_module("tensorrt")
    engine = trt.Runtime(trt.Logger(trt.Logger.ERROR)).deserialize_cuda_engine(job.engine.read_bytes())
    context = engine.create_execution_context()
    stream = importlib.import_module("cupy").cuda.Stream() if job.on_gpu else None
    arrays = job.device_arrays()
    addresses = [[each.data.ptr if job.on_gpu else each.ctypes.data for each in pair] for pair in arrays]

    def call(index: int) -> None:
        context.set_input_shape("x", job.shapes[index])
        context.set_tensor_address("x", addresses[index][0])
        context.set_tensor_address("y", addresses[index][1])
        if not context.execute_async_v3(stream.ptr if stream else 0):
            sys.exit("the stand-in failed to run")
        if stream:
            stream.synchronize()

    yield "`tensorrt`, device memory", job.median(call, list(range(len(arrays))))


def trtexec(job: Job) -> Times:
    shape = "x".join(map(str, job.shapes[0]))
    flags = [f"--loadEngine={job.engine}", f"--shapes=x:{shape}", f"--duration={job.seconds}", "--warmUp=50"]
    (rate,) = re.findall(r"Throughput: (\S+) qps", output_of("trtexec", *flags))
    yield "`trtexec`, back to back", 1 / float(rate)


def vapoursynth(job: Job) -> Times:
    vs = importlib.import_module("vapoursynth")
    if not hasattr(vs.core, "kiln"):
        output_of("kiln", "vapoursynth", job.engine.parent, "-q")
        vs.core.std.LoadPlugin(str(job.engine.parent / "libvskiln.so"))
    _, _, height, width = job.shapes[0]
    source = vs.core.std.BlankClip(None, width, height, vs.RGBS, length=2**30, color=[0.5] * 3, keep=True)
    clip = vs.core.kiln.Model(source, str(job.engine), device=job.device, verbosity=1)
    numbers = itertools.count()
    yield "VapourSynth, a frame at a time", job.median(lambda _: clip.get_frame(next(numbers)), [None])


def command(job: Job) -> Times:
    source, result = job.engine.with_name("x.npy"), job.engine.with_name("y.npy")
    np.save(source, job.host_arrays()[0])
    arguments = ["run", job.engine, "--device", job.device, "--input", source, "--output", result, "-q"]
    start = time.perf_counter()
    output_of("kiln", *arguments)
    yield "`kiln run`, the whole process", time.perf_counter() - start


def column(model: Denoiser, changing: bool, folder: Path, options: argparse.Namespace) -> dict[str, float]:
    widths = range(model.width - 6, model.width + 7, 4) if changing else [model.width]
    shapes: list[tuple[int, ...]] = [(1, 3, model.height, width) for width in widths]
    job = Job(folder / f"{model.name}{len(shapes)}.kiln", options.device, shapes, options.seconds)
    engine = kiln.build(
        model.model(),
        device=job.device,
        precision="fp16" if job.on_gpu else "fp32",
        shapes={"x": (shapes[0], shapes[-1])},
    )
    engine.save(job.engine)

    interfaces = [native, python]
    # These two take a GPU if there is one.
    if job.on_gpu or kiln.devices() == ["cpu"]:
        interfaces += [stand_in] if changing else [stand_in, trtexec]
    if not changing:
        interfaces += [vapoursynth, command] if importlib.util.find_spec("vapoursynth") else [command]
    return dict(row for interface in interfaces for row in interface(job))


def cell(times: dict[str, float], row: str) -> str:
    if row not in times:
        return "-"
    microseconds = 1e6 * (times[row] - (0 if row == ENGINE_ALONE else times[ENGINE_ALONE]))
    return f"{microseconds:{'' if row == ENGINE_ALONE else '+'},.{int(abs(microseconds) < 100)}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each cell")
    options = parser.parse_args()
    kiln.set_log_level("warning")
    sys.path.insert(0, str(STAND_IN))
    with tempfile.TemporaryDirectory() as folder:
        columns = {
            f"{model.name}, {'changing' if changing else 'static'}": column(
                model, changing, Path(folder), options
            )
            for model in MODELS
            for changing in (False, True)
        }
    print(f"| Microseconds | {' | '.join(columns)} |\n|---{'|---:' * len(columns)}|")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(cell(times, row) for times in columns.values())} |")


if __name__ == "__main__":
    main()
