"""Brings one portable engine to every worker, and has each kind of device specialise it once."""

import asyncio
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import kiln
from kiln.ray._cluster import chosen_device, kind_of

# A worker that specialises says so this often. If it misses several turns, it is dead and another takes over.
HEARTBEAT_SECONDS = 1.0
LEASE_SECONDS = 10.0
ENGINE_MAGIC = b"KILNENG\n"


class _Depot:
    """An actor on the driver's node. It owns the files, so they outlive every worker."""

    def __init__(self, portable: NDArray[np.uint8]) -> None:
        self._portable = ray.put(portable)
        self._specialised: dict[str, Any] = {}
        self._leases: dict[str, float] = {}
        self._turns: Counter[str] = Counter()

    async def fetch(self, kind: str) -> tuple[Any, bool]:
        """A reference to a file, and whether it is the caller's turn to specialise it."""
        while kind not in self._specialised:
            if time.monotonic() > self._leases.get(kind, 0):
                await self.renew(kind)
                self._turns[kind] += 1
                return self._portable, True
            await asyncio.sleep(0.05)
        return self._specialised[kind], False

    async def renew(self, kind: str) -> None:
        self._leases[kind] = time.monotonic() + LEASE_SECONDS

    async def deliver(self, kind: str, file: NDArray[np.uint8]) -> None:
        self._specialised[kind] = ray.put(file)

    async def turns(self) -> dict[str, int]:
        return dict(self._turns)


class Shipment:
    """A model on its way to the workers, from `ship`. Pass it to them; it is small."""

    def __init__(self, engine: kiln.Engine, device: str, level: int) -> None:
        self.device = device
        self.inputs = engine.inputs
        self.outputs = engine.outputs
        self.profiles = engine.profiles
        self._level = level
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._depot: Any = ray.remote(num_cpus=0, scheduling_strategy=here)(_Depot).remote(_file_of(engine))

    def load(self) -> kiln.Engine:
        """In a worker: the engine for its device. The first of a kind tunes it, and the others wait."""
        kind = kind_of(self.device)
        file, is_first = ray.get(self._depot.fetch.remote(kind))
        if not is_first:
            return self._load(file)
        with self._lease(kind):
            engine = self._load(file)
            ray.get(self._depot.deliver.remote(kind, _file_of(engine)))
        return engine

    def specialisations(self) -> dict[str, int]:
        """How often each kind of device has started on the portable engine: once, unless a worker died."""
        turns: dict[str, int] = ray.get(self._depot.turns.remote())
        return turns

    def _load(self, file: Any) -> kiln.Engine:
        return kiln.load(memoryview(ray.get(file)), device=self.device, level=self._level)

    @contextmanager
    def _lease(self, kind: str) -> Iterator[None]:
        done = threading.Event()

        def renew() -> None:
            while not done.wait(HEARTBEAT_SECONDS):
                self._depot.renew.remote(kind)

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            done.set()


def _file_of(engine: kiln.Engine) -> NDArray[np.uint8]:
    """As an array, which Ray shares between a node's processes without copies."""
    return np.frombuffer(engine.serialize(), np.uint8)


def _is_saved_engine(path: str | os.PathLike[str]) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(ENGINE_MAGIC)) == ENGINE_MAGIC
    except OSError as error:
        raise kiln.Error(f"cannot read {path}: {error.strerror}") from error


def ship(
    model: str | os.PathLike[str] | kiln.Engine, *, device: str = "auto", level: int = 3, **options: Any
) -> Shipment:
    """Puts a model in the cluster's object store. This process needs no GPU, and the workers no files.

    Args:
        model: An engine, its file, or an ONNX file, which is built here with the `options` of `kiln.build`.
        device: The workers': "cpu", "cuda", or "auto" for GPUs if the cluster has any.
        level: How hard to tune for a kind of device that the engine holds no code for.
    """
    if not ray.is_initialized():
        raise kiln.Error("this process has joined no Ray cluster\n  fix: call kiln.ray.init() first")
    device = chosen_device(device)
    # Tuning for this processor is of use only to workers that run on one.
    here: dict[str, Any] = {"device": "cpu", "level": level if device == "cpu" else 0}
    if not isinstance(model, kiln.Engine) and not _is_saved_engine(model):
        return Shipment(kiln.build(model, **here, **options), device, level)
    if options:
        raise kiln.Error(f"the engine is built already, so its {' and '.join(options)} cannot be set")
    return Shipment(model if isinstance(model, kiln.Engine) else kiln.load(model, **here), device, level)
