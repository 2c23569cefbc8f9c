"""The queue in which requests gather into batches while the replicas are busy."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass

from kiln.ray._rows import Arrays
from kiln.serve._protocol import RequestError
from kiln.serve._replica import Answer

Run = Callable[[list[Arrays]], Awaitable[list[Answer]]]
# A batch whose replica fails is sent once more, and then each of its requests alone.
TRIES = 3


@dataclass(eq=False)
class _Waiting:
    inputs: Arrays
    rows: int
    # Requests can run together if these are equal.
    kind: Hashable
    arrival: float
    answer: "asyncio.Future[Answer]"


class Batcher:
    """Sends at most `slots` batches at a time. One that is not full waits `delay` seconds for more."""

    def __init__(self, run: Run, slots: int, most_rows: int, delay: float) -> None:
        self._run = run
        self._free_slots = slots
        self._most_rows = most_rows
        self._delay = delay
        self._queue: list[_Waiting] = []
        self._timer: asyncio.Handle | None = None
        self._sending: set[asyncio.Task[None]] = set()

    async def infer(self, inputs: Arrays) -> Arrays:
        loop = asyncio.get_running_loop()
        counts = {array.shape[:1] for array in inputs.values()}
        if len(counts) == 1 and (count := counts.pop()) and 0 < count[0] < self._most_rows:
            rows, kind = count[0], frozenset((name, array.shape[1:]) for name, array in inputs.items())
        else:
            rows, kind = self._most_rows, None  # a batch of its own
        waiting = _Waiting(inputs, rows, kind, loop.time(), loop.create_future())
        self._queue.append(waiting)
        # Not at once: the requests that arrived in the same turn of the loop should be in the queue first.
        loop.call_soon(self._dispatch)
        answer = await waiting.answer
        if isinstance(answer, str):
            raise RequestError(answer)
        return answer

    def _dispatch(self) -> None:
        loop = asyncio.get_running_loop()
        while self._queue and self._free_slots > 0:
            batch, is_full = self._oldest_batch()
            due = batch[0].arrival + self._delay
            if self._timer:
                self._timer.cancel()
            if not is_full and self._delay > 0 and loop.time() < due:
                self._timer = loop.call_at(due, self._dispatch)
                return
            taken = set(batch)
            self._queue = [waiting for waiting in self._queue if waiting not in taken]
            self._free_slots -= 1
            task = loop.create_task(self._send(batch))
            self._sending.add(task)
            task.add_done_callback(self._release)

    def _oldest_batch(self) -> tuple[list[_Waiting], bool]:
        batch: list[_Waiting] = []
        room = self._most_rows
        for waiting in self._queue:
            if waiting.kind != self._queue[0].kind:
                continue
            if waiting.rows > room:
                return batch, True
            batch.append(waiting)
            room -= waiting.rows
        return batch, room == 0

    def _release(self, task: "asyncio.Task[None]") -> None:
        self._sending.remove(task)
        self._free_slots += 1
        self._dispatch()

    async def _send(self, batch: list[_Waiting], tries: int = TRIES) -> None:
        try:
            answers = await self._run([waiting.inputs for waiting in batch])
        except Exception as error:
            logging.getLogger("kiln").warning("a replica failed: %s", error)
            if tries > 1:
                for part in [batch] if tries > 2 else [[waiting] for waiting in batch]:
                    await self._send(part, tries - 1)
            elif not batch[0].answer.done():
                batch[0].answer.set_exception(RequestError("the replicas failed on this request", 500))
            return
        for waiting, answer in zip(batch, answers, strict=True):
            if not waiting.answer.done():
                waiting.answer.set_result(answer)
