"""The command line of `kiln serve`."""

import argparse
import json
import math
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from kiln import Error
from kiln.serve import SERVE_SETTINGS

EXAMPLES = """Examples:
  kiln serve model.onnx --precision fp16 --max-batch 32
  kiln serve model.kiln --ray head-node:6379 --replicas 8 --host 0.0.0.0"""


def within(kind: Callable[[str], float], low: float, high: float = 1e9) -> Callable[[str], float]:
    def number(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"'{text}' is not a number from {low:g} to {high:g}")
        return value

    return number


def named_shape(text: str) -> tuple[str, str]:
    name, _, shape = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=MIN:OPT:MAX")
    return name, shape


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "kiln serve",
        description="Serve a model over HTTP, in the Open Inference (KServe v2) protocol",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    count: dict[str, Any] = {"type": within(int, 1), "metavar": "N"}
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="An ONNX file or a saved engine")

    add = parser.add_argument_group("Clients").add_argument
    add("--json", action="store_true", help="Print the address, or the error, as JSON")
    add("--name", help="The model's name in URLs; by default the file's")
    add("--host", default="127.0.0.1", help="The address to listen on (127.0.0.1). Nobody is authenticated")
    add("--port", type=within(int, 0, 65535), default=8000, help="0 takes any that is free (8000)")
    add("--max-queue", **count, default=256, help="Answer 503 with that many requests unanswered (256)")
    add(
        "--max-request",
        type=within(float, 0.001),
        metavar="MIB",
        default=64,
        help="Answer 413 beyond it (64)",
    )

    add = parser.add_argument_group(
        "Batching, for a model whose first axis holds independent rows"
    ).add_argument
    add("--max-batch", **count, default=1, help="Run requests together, up to that many rows (1)")
    add("--batch-delay", type=within(float, 0), metavar="MS", default=0, help="Wait so long for more (0)")

    add = parser.add_argument_group("Replicas").add_argument
    add(
        "--ray",
        metavar="ADDRESS",
        default="local",
        help="A Ray cluster; by default a private one on loopback",
    )
    add("--replicas", **count, default=1, help="Copies of the engine, each in a process of its own (1)")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto", help="By default GPUs if there are any")
    add("--threads", **count, help="Cores for each; by default an equal share of the cluster's")
    add("--level", type=within(int, 0, 5), metavar="0..5", default=3, help="How hard to tune (3)")

    add = parser.add_argument_group("Building an ONNX file; `kiln build` has more").add_argument
    add("--precision", choices=["fp32", "fp16", "bf16"])
    add("--shape", type=named_shape, metavar="NAME=MIN:OPT:MAX", action="append", default=[])

    options = parser.parse_args()
    options.name = options.name or options.model.stem
    if "/" in options.name:
        parser.error("--name cannot hold a slash")
    return options


def main() -> int:
    options = parse_options()
    os.environ.setdefault("PYTHONWARNINGS", "ignore::DeprecationWarning")  # Ray's processes, about each other
    os.environ.update(SERVE_SETTINGS)
    try:
        if not options.model.is_file():
            raise Error(f"there is no file {options.model}")
        import_module("kiln.ray")  # only now, as it takes seconds; it also says what to install
        announce = partial(print, file=sys.stdout, flush=True)
        with redirect_stdout(sys.stderr):  # Ray prints its workers' messages
            import_module("kiln.serve._server").run_server(options, announce)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        if options.json:
            cause, _, remedy = str(error).partition("\n  fix: ")
            print(json.dumps({"error": cause, "fix": remedy}))
        return 1
    except KeyboardInterrupt:
        pass
    return 0


if __name__ == "__main__":
    sys.exit(main())
