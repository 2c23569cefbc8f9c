"""Compares kiln with ONNX Runtime, and OpenVINO if it is installed, on the CPU in fp32.

    cpu.py model.onnx                      every size that is not fixed is 1
    cpu.py model.onnx:x=1x3x640x640,y=1x8  with the shapes of some inputs; *= gives the shape of all
    cpu.py model.onnx:sr=@16000            with the value of an input
    cpu.py model.onnx:inputs.npz           with those inputs

The runtimes take turns in one process, on the same seeded inputs and the same number of threads. Each time
is a median, and includes the call from Python.
"""

import argparse
import importlib.util
import math
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

# ONNX Runtime reports to its maker otherwise.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import kiln

Inputs = dict[str, np.ndarray]
Runner = Callable[[], Any]

ROUNDS = 5
# Of the norm of the difference from ONNX Runtime's results, over their norm.
ERROR_LIMITS = {"fp32": 1e-3, "bf16": 3e-2}
# Long enough for the last runtime's threads to stop spinning.
PAUSE_SECONDS = 0.1
ELEMENT_TYPES = {"float": "float32", "double": "float64"}


def parse_timing_options(parser: argparse.ArgumentParser, seconds: float) -> argparse.Namespace:
    """Adds the options of median_times() to a parser, and parses the command line."""
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=seconds, help="for each model and runtime")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; implies one thread")
    options = parser.parse_args()
    if options.cpu_time:
        options.threads = 1
    return options


def onnxruntime_session(model: str | bytes, threads: int) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    return onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])


def title_of(model: str) -> str:
    path, _, settings = model.partition(":")
    name = Path(path).parent.name if Path(path).stem == "model" else Path(path).stem
    return f"{name} {'' if settings.endswith('.npz') else settings}".strip()


def seeded_inputs(session: onnxruntime.InferenceSession, settings: str) -> Inputs:
    """Floats are from 0 to 1. Integers are 1, which is a valid token, mask and type."""
    if settings.endswith(".npz"):
        return dict(np.load(settings))
    given = dict(setting.split("=") for setting in settings.split(",") if setting)
    if unknown := given.keys() - {"*", *(port.name for port in session.get_inputs())}:
        sys.exit(f"the model has no input {', '.join(unknown)}")
    random = np.random.default_rng(0)
    inputs = {}
    for port in session.get_inputs():
        element = port.type.removeprefix("tensor(").removesuffix(")")
        dtype = np.dtype(ELEMENT_TYPES.get(element, element))
        shape = [size if isinstance(size, int) else 1 for size in port.shape]
        setting = given.get(port.name, given.get("*"))
        if setting and setting.startswith("@"):
            inputs[port.name] = np.full(shape, setting[1:]).astype(dtype)
            continue
        if setting:
            shape = [int(size) for size in setting.split("x")]
        inputs[port.name] = (random.random(shape) if dtype.kind == "f" else np.ones(shape)).astype(dtype)
    return inputs


def openvino_runner(path: str, inputs: Inputs, threads: int) -> Runner | None:
    openvino = importlib.import_module("openvino")
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
    }
    try:
        model = openvino.Core().read_model(path)
        model.reshape({name: list(value.shape) for name, value in inputs.items()})
        request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    except RuntimeError as error:
        print(f"OpenVINO refuses {path}: {str(error).strip().splitlines()[-1]}", file=sys.stderr)
        return None
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)


def median_times(runners: dict[str, Runner], options: argparse.Namespace) -> dict[str, float]:
    clock = time.process_time if options.cpu_time else time.perf_counter
    times = defaultdict(list)
    for _ in range(ROUNDS):
        for name, run in runners.items():
            time.sleep(PAUSE_SECONDS * (options.threads > 1))
            run()
            end = clock() + options.seconds / ROUNDS
            while (start := clock()) < end:
                run()
                times[name].append(clock() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def relative_error(got: list[np.ndarray], want: list[np.ndarray]) -> float:
    pairs = [
        (a.ravel().astype(np.float32, copy=False), b.ravel().astype(np.float32, copy=False))
        for a, b in zip(got, want, strict=True)
    ]
    size = math.hypot(*(np.linalg.norm(b) for _, b in pairs))
    if size == 0:
        raise SystemExit("the peer's results are all zero, so they cannot check kiln's")
    return math.hypot(*(np.linalg.norm(a - b) for a, b in pairs)) / size


def print_profile(engine: kiln.Engine, inputs: Inputs) -> None:
    groups = defaultdict(list)
    for timed in engine.context().profile(inputs):
        groups[timed.layer.tactic, timed.layer.flops, timed.layer.bytes].append(timed)
    totals = {key: sum(timed.seconds for timed in group) for key, group in groups.items()}
    for key in sorted(totals, key=totals.__getitem__, reverse=True)[:12]:
        (tactic, flops, size), count = key, len(groups[key])
        rate = count / totals[key] / 1e9
        print(
            f"    {totals[key] * 1e3:8.3f} ms {count:3}x {tactic:15} {flops * rate:5.0f} GFLOP/s"
            f" {size * rate:4.0f} GB/s  {','.join(groups[key][0].layer.origins)[:70]}"
        )


def compare(model: str, options: argparse.Namespace) -> float | None:
    """Prints a row, and returns ONNX Runtime's time over kiln's unless their results differ."""
    path, _, settings = model.partition(":")
    session = onnxruntime_session(path, options.threads)
    inputs = seeded_inputs(session, settings)

    start = time.perf_counter()
    engine = kiln.build(
        path, device="cpu", precision=options.precision, knobs={"threads": options.threads}, cache=False
    )
    results = engine.run(inputs)
    build_seconds = time.perf_counter() - start
    error = relative_error([results[port.name] for port in session.get_outputs()], session.run(None, inputs))

    runners = {"kiln": lambda: engine.run(inputs), "onnxruntime": lambda: session.run(None, inputs)}
    wants_openvino = not options.no_openvino and importlib.util.find_spec("openvino")
    if wants_openvino and (runner := openvino_runner(path, inputs, options.threads)):
        runners["openvino"] = runner
    times = median_times(runners, options)
    ratio = times["onnxruntime"] / times["kiln"] if error <= ERROR_LIMITS[options.precision] else None
    cells = [title_of(model)]
    cells += [
        f"{times[name] * 1e3:.4g}" if name in times else "-" for name in ("kiln", "onnxruntime", "openvino")
    ]
    cells += [f"{ratio:.2f}" if ratio else "WRONG", f"{error:.0e}", f"{build_seconds:.2f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    if options.profile and engine.layers:
        print_profile(engine, inputs)
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL[:INPUT=SHAPE,...]")
    parser.add_argument(
        "--precision", choices=ERROR_LIMITS, default="fp32", help="kiln's; the peers keep fp32"
    )
    parser.add_argument("--no-openvino", action="store_true")
    parser.add_argument("--profile", action="store_true", help="also print kiln's costliest kernels")
    options = parse_timing_options(parser, seconds=1.5)
    kiln.set_log_level("warning")
    print(f"ONNX Runtime {onnxruntime.__version__}, threads: {options.threads}\n")
    print("| Model | kiln ms | ONNX Runtime ms | OpenVINO ms | Ratio | Error | Build and first run s |")
    print("|---" * 7 + "|")
    ratios = [ratio for model in options.models if (ratio := compare(model, options))]
    if ratios:
        print(f"\nGeometric mean of ONNX Runtime's time over kiln's: {statistics.geometric_mean(ratios):.2f}")
    return 0 if len(ratios) == len(options.models) else 1


if __name__ == "__main__":
    sys.exit(main())
