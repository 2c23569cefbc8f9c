"""`kiln video --ray ADDRESS`: each worker makes every nth segment, and this process joins them."""

import argparse
import ctypes
import fcntl
import hashlib
import logging
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import ray

from kiln import Error
from kiln.ray._cluster import capacities, chosen_device, equal_share, init, kind_of

PR_SET_PDEATHSIG = 1
RETRIES = 5


class KilledError(Exception):
    """A signal ended the program, so another try may succeed."""


class ProgramError(Exception):
    """Holds what the program wrote."""


def make_segments(command: list[str], segments: str, folder: Path, cache: Path, device: str) -> str:
    """Runs in a worker, and gives the program's warnings. Finished segments are skipped."""
    command = [*command, "--resume"]
    kind = hashlib.sha256(kind_of(device).encode()).hexdigest()
    # The first of each kind of device tunes, and the others then find its results in the cache.
    with open(cache / f"{kind}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (tuned := cache / f"{kind}.tuned").exists():
            run([*command, "--segments", "0:0", "--tune-only"], folder, cache)
            tuned.touch()
    return run([*command, "--segments", segments], folder, cache)


def run(command: list[str], folder: Path, cache: Path) -> str:
    # Ray runs a dead worker's task again, and the old program must not be writing then.
    prctl = ctypes.CDLL(None).prctl
    result = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, "KILN_CACHE_DIR": str(cache), "KILN_LOG": "warning"},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        check=False,
    )
    if result.returncode < 0:
        raise KilledError(f"{command[0]} was ended by signal {-result.returncode}")
    messages = result.stderr.decode(errors="replace")
    if result.returncode > 0:
        raise ProgramError(messages)
    return messages


def spread(command: list[str], cache: Path, device: str, workers: int | None) -> None:
    device = chosen_device(device)
    # One for each GPU, or else for each node.
    workers = workers or (sum(capacities(device)) if device == "cuda" else len(capacities(device)))
    task: Any = ray.remote(
        max_retries=RETRIES,
        retry_exceptions=[KilledError],
        scheduling_strategy="SPREAD",
        **equal_share(device, workers),
    )(make_segments)
    running = [
        task.remote(command, f"{first}::{workers}", Path.cwd(), cache, device) for first in range(workers)
    ]
    warnings: dict[str, None] = {}  # each once, in order
    try:
        while running:
            done, running = ray.wait(running)
            warnings |= dict.fromkeys(ray.get(done[0]).splitlines(keepends=True))
    finally:
        for other in running:
            ray.cancel(other, force=True)
        sys.stderr.writelines(warnings)


def main(program: str, words: list[str]) -> int:
    parser = argparse.ArgumentParser("kiln video", add_help=False, allow_abbrev=False)
    parser.add_argument("--ray", metavar="ADDRESS", required=True)
    parser.add_argument("--ray-workers", metavar="N", type=int)
    options, rest = parser.parse_known_args(words)
    if options.ray_workers is not None and options.ray_workers < 1:
        parser.error("--ray-workers must be 1 or more")
    command = [program, *rest]
    # This checks the job and starts its journal. Like the join, it needs no GPU.
    if status := subprocess.call([*command, "--segments", "0:0"]):
        return status
    parser.add_argument("--device", default="auto")
    parser.add_argument("-o", "--output", type=Path)
    options, _ = parser.parse_known_args(words)
    failure = None
    try:
        init(options.ray, logging_level=logging.ERROR)
        beside = options.output.absolute().parent  # every node can write there
        with tempfile.TemporaryDirectory("", ".kiln-", beside, ignore_cleanup_errors=True) as cache:
            spread(command, Path(cache), options.device, options.ray_workers)
    except (Error, ray.exceptions.RayError) as error:
        cause = getattr(error, "cause", error)  # what a worker raised
        failure = str(cause) if isinstance(cause, ProgramError) else f"error: {cause}\n"
    except KeyboardInterrupt:
        failure = "interrupted\n"
    finally:
        ray.shutdown()
    if failure is not None:
        print(f"{failure}The same command with --resume keeps the finished segments.", file=sys.stderr)
        return 1
    return subprocess.call([*command, "--resume"])
