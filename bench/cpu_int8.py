"""Compares kiln with ONNX Runtime on the CPU, on a model that ONNX Runtime has quantised to Q/DQ form.

    cpu_int8.py model.onnx[:INPUT=SHAPE,...]    the arguments are those of cpu.py

Weights are int8 for each channel. Activations are uint8, and then int8. Both errors are relative to the
float model, on inputs that are also the only calibration sample.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import kiln
from cpu import (
    Inputs,
    median_times,
    onnxruntime_session,
    parse_timing_options,
    print_profile,
    relative_error,
    seeded_inputs,
    title_of,
)

# isort: split
# After cpu, which turns its telemetry off.
from onnxruntime import quantization

ACTIVATIONS = {"uint8": quantization.QuantType.QUInt8, "int8": quantization.QuantType.QInt8}
# The two round a few values differently, so their errors differ by chance.
MOST_ERROR_RATIO = 2


class OneSample:
    def __init__(self, inputs: Inputs) -> None:
        self.left = [inputs]

    def get_next(self) -> Inputs | None:
        return self.left.pop() if self.left else None


def compare(model: str, activations: str, folder: Path, options: argparse.Namespace) -> bool:
    """Prints a row, and says whether kiln's result is right."""
    path, _, settings = model.partition(":")
    exact = onnxruntime_session(path, options.threads)
    inputs = seeded_inputs(exact, settings)
    want = exact.run(None, inputs)
    quantized = str(folder / "quantized.onnx")
    quantization.quantize_static(
        path, quantized, OneSample(inputs), per_channel=True, activation_type=ACTIVATIONS[activations]
    )

    session = onnxruntime_session(quantized, options.threads)
    engine = kiln.build(quantized, device="cpu", knobs={"threads": options.threads}, cache=False)
    results = engine.run(inputs)
    ours = relative_error([results[port.name] for port in session.get_outputs()], want)
    theirs = relative_error(session.run(None, inputs), want)
    runners = {"kiln": lambda: engine.run(inputs), "peer": lambda: session.run(None, inputs)}
    times = median_times(runners, options)
    right = ours <= MOST_ERROR_RATIO * theirs
    cells = [title_of(model), activations, *(f"{time * 1e3:.4g}" for time in times.values())]
    cells += [f"{times['peer'] / times['kiln']:.2f}" if right else "WRONG", f"{ours:.3f}", f"{theirs:.3f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    if options.profile:
        print_profile(engine, inputs)
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL[:INPUT=SHAPE,...]")
    parser.add_argument("--profile", action="store_true", help="also print kiln's costliest kernels")
    options = parse_timing_options(parser, seconds=1.5)
    print("| Model | Activations | kiln ms | ONNX Runtime ms | Ratio | kiln's error | ONNX Runtime's error |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            compare(model, kind, Path(folder), options) for model in options.models for kind in ACTIVATIONS
        ]
    return 0 if all(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
