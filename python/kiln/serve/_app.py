"""The HTTP routes, their limits and their metrics."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import prometheus_client as prometheus
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

import kiln
from kiln.ray._rows import Arrays
from kiln.serve._batching import Batcher, Run
from kiln.serve._protocol import JSON_LENGTH_HEADER, RequestError, Signature, decompressed, too_large
from kiln.serve._replica import Answer

VERSION = "1"
# A client that stalls would otherwise keep its place in the queue for good.
UPLOAD_SECONDS = 60


@dataclass(frozen=True)
class Limits:
    batches_at_once: int
    batch_rows: int
    batch_delay_seconds: float
    # Requests in the server, from their first byte to their answer.
    queue: int
    request_bytes: int


class Metrics:
    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry()
        own: dict[str, Any] = {"namespace": "kiln", "registry": self.registry}
        seconds: dict[str, Any] = {"buckets": [0.001 * 2**power for power in range(16)], **own}
        self.requests = prometheus.Counter("requests", "Inference requests by status", ["status"], **own)
        self.queue = prometheus.Gauge("queue_requests", "Requests that have no answer yet", **own)
        self.failures = prometheus.Counter("replica_failures", "Batches that a replica failed on", **own)
        self.request_seconds = prometheus.Histogram("request_seconds", "Time to a right answer", **seconds)
        self.batch_seconds = prometheus.Histogram("batch_seconds", "Time to a replica's answer", **seconds)
        self.batch_requests = prometheus.Histogram(
            "batch_requests", "Requests in a batch", buckets=[2**power for power in range(10)], **own
        )


class App:
    """Serves one model. `run` gives a batch to a replica, and `is_ready` tells whether there is one."""

    def __init__(
        self, name: str, signature: Signature, limits: Limits, run: Run, is_ready: Callable[[], bool]
    ) -> None:
        self._name = name
        self._signature = signature
        self._limits = limits
        self._run = run
        self._is_ready = is_ready
        self._batcher = Batcher(
            self._run_batch, limits.batches_at_once, limits.batch_rows, limits.batch_delay_seconds
        )
        self._admitted = 0
        self._metrics = Metrics()
        self._metrics.queue.set_function(lambda: self._admitted)

    def asgi(self) -> Starlette:
        routes = [
            Route(f"/v2/models/{{model}}{version}{path}", self._for_the_model(endpoint), methods=[method])
            for path, method, endpoint in [
                ("/infer", "POST", self._infer),
                ("", "GET", self._metadata),
                ("/ready", "GET", self._ready),
                ("/config", "GET", self._config),
            ]
            for version in ("", "/versions/{version}")
        ]
        server = {"name": "kiln", "version": kiln.__version__, "extensions": ["binary_tensor_data"]}
        routes += [
            Route("/v2", lambda _: JSONResponse(server)),
            Route("/v2/health/live", lambda _: JSONResponse({"live": True})),
            Route("/v2/health/ready", self._ready),
            Route("/metrics", self._report),
        ]
        return Starlette(routes=routes, exception_handlers={HTTPException: _unrouted})

    def _for_the_model(self, endpoint: Callable[[Request], Awaitable[Response]]) -> Callable[..., Any]:
        async def checked(request: Request) -> Response:
            if (
                request.path_params["model"] != self._name
                or request.path_params.get("version", VERSION) != VERSION
            ):
                return _refusal(f"the only model here is '{self._name}', version {VERSION}", 404)
            return await endpoint(request)

        return checked

    async def _metadata(self, _: Request) -> Response:
        model = {"name": self._name, "versions": [VERSION], "platform": "kiln_engine"}
        return JSONResponse(model | self._signature.metadata())

    async def _config(self, _: Request) -> Response:
        """In Triton's form, from which its clients learn the batch size. The dims leave out a batch axis."""
        batches = self._limits.batch_rows > 1
        config: dict[str, Any] = {"name": self._name, "platform": "kiln_engine"}
        config["max_batch_size"] = self._limits.batch_rows if batches else 0
        for field, ports in self._signature.metadata().items():
            config[field.removesuffix("s")] = [
                {
                    "name": port["name"],
                    "data_type": f"TYPE_{port['datatype']}",
                    "dims": port["shape"][batches:],
                }
                for port in ports
            ]
        return JSONResponse(config)

    async def _ready(self, _: Request) -> Response:
        ready = await asyncio.to_thread(self._is_ready)
        return JSONResponse({"name": self._name, "ready": ready}, 200 if ready else 503)

    async def _report(self, _: Request) -> Response:
        return Response(
            prometheus.generate_latest(self._metrics.registry), media_type="text/plain; version=0.0.4"
        )

    async def _infer(self, request: Request) -> Response:
        start = time.perf_counter()
        self._admitted += 1
        try:
            if self._admitted > self._limits.queue:
                raise RequestError(f"the queue is full, at {self._limits.queue} requests", 503)
            response = await self._answer(request)
            self._metrics.request_seconds.observe(time.perf_counter() - start)
        except RequestError as error:
            response = _refusal(str(error), error.status)
        finally:
            self._admitted -= 1
        self._metrics.requests.labels(response.status_code).inc()
        return response

    async def _answer(self, request: Request) -> Response:
        try:
            body = await asyncio.wait_for(self._read(request), UPLOAD_SECONDS)
        except (asyncio.TimeoutError, ClientDisconnect):
            raise RequestError(f"the body did not arrive within {UPLOAD_SECONDS} seconds", 408) from None
        encoding = request.headers.get("content-encoding", "identity").lower()
        body = decompressed(body, encoding, self._limits.request_bytes)
        parsed = self._signature.parse(body, request.headers.get(JSON_LENGTH_HEADER))
        results = await self._batcher.infer(parsed.inputs)
        model = {"model_name": self._name, "model_version": VERSION}
        body, json_length = self._signature.respond(parsed, results, model)
        if json_length is None:
            return Response(body, media_type="application/json")
        return Response(body, 200, {JSON_LENGTH_HEADER: str(json_length)}, "application/octet-stream")

    async def _read(self, request: Request) -> bytes:
        limit = self._limits.request_bytes
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large(limit)
        chunks, size = [], 0
        async for chunk in request.stream():
            size += len(chunk)
            if size > limit:
                raise too_large(limit)
            chunks.append(chunk)
        return b"".join(chunks)

    async def _run_batch(self, requests: list[Arrays]) -> list[Answer]:
        self._metrics.batch_requests.observe(len(requests))
        with self._metrics.failures.count_exceptions(), self._metrics.batch_seconds.time():
            return await self._run(requests)


def _refusal(message: str, status: int) -> Response:
    # A name from the client may hold half a surrogate pair, which JSON allows and UTF-8 does not.
    message = message.encode(errors="replace").decode()
    return JSONResponse({"error": message}, status, {"retry-after": "1"} if status == 503 else None)


def _unrouted(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return _refusal(error.detail, error.status_code)
