"""What Ray Serve runs: an engine that takes a batch of requests and answers each."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiln import Engine, Error
from kiln.ray._cluster import keep_replica_on_loopback
from kiln.ray._rows import Arrays, count_of, joined, rows_of
from kiln.ray._shipping import Shipment

# The outputs, or why the engine refused the inputs.
Answer = Arrays | str

# That many of the first batches also run request by request, to notice a model whose rows mix.
CHECKED_BATCHES = 4
# Kernels differ with the batch size, and so does their rounding. Relative to the largest value.
MOST_DIFFERENCE = 0.02


class BatchRunner:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._checks_left = CHECKED_BATCHES
        self._rows_mix = False

    def run(self, requests: list[Arrays]) -> list[Answer]:
        if len(requests) == 1 or self._rows_mix:
            return self._run_apart(requests)
        try:
            together = self._run_together(requests)
        except Error:  # which of them is at fault shows when they run apart
            return self._run_apart(requests)
        if self._checks_left == 0:
            return list(together)

        self._checks_left -= 1
        apart = self._run_apart(requests)
        if not all(
            isinstance(alone, str) or _agree(alone, mate) for alone, mate in zip(apart, together, strict=True)
        ):
            self._rows_mix = True
            logging.getLogger("ray.serve").warning(
                "This model's answers depend on the other rows in a batch, so requests now run one by one."
            )
        return apart

    def check_device(self) -> None:
        """Raises after a fault that only a new process recovers from."""
        self._engine.context().wait()

    def _run_together(self, requests: list[Arrays]) -> list[Arrays]:
        outputs = self._engine.run(joined(requests))
        counts = [*map(count_of, requests)]
        return [
            rows_of(outputs, end - count, count)
            for end, count in zip(accumulate(counts), counts, strict=True)
        ]

    def _run_apart(self, requests: list[Arrays]) -> list[Answer]:
        answers: list[Answer] = []
        for inputs in requests:
            try:
                answers.append(self._engine.run(inputs))
            except Error as error:
                self.check_device()
                answers.append(str(error))
        return answers


def _agree(alone: Arrays, mate: Arrays) -> bool:
    def close(a: NDArray[Any], b: NDArray[Any]) -> bool:
        a, b = a.astype(np.float64), b.astype(np.float64)
        slack = MOST_DIFFERENCE * np.abs(a[np.isfinite(a)]).max(initial=0)
        return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=slack, equal_nan=True)

    return all(close(alone[name], mate[name]) for name in alone)


class Replica:
    def __init__(self, model: Shipment) -> None:
        keep_replica_on_loopback()
        self._runner = BatchRunner(model.load())
        # One run at a time, off the loop that receives the next batch and answers health checks.
        self._thread = ThreadPoolExecutor(1)

    async def __call__(self, requests: list[Arrays]) -> list[Answer]:
        return await asyncio.wrap_future(self._thread.submit(self._runner.run, requests))

    async def check_health(self) -> None:
        self._runner.check_device()
