"""Starts the replicas and the HTTP server, and stops them again."""

import json
import logging
import signal
import socket
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from ray import serve

import kiln.ray
from kiln import Error
from kiln.ray._cluster import equal_share
from kiln.ray._rows import Arrays, row_limits
from kiln.serve import SERVE_SETTINGS
from kiln.serve._app import App, Limits
from kiln.serve._protocol import Signature
from kiln.serve._replica import Answer, Replica

# One batch runs while the next is on its way.
BATCHES_PER_REPLICA = 2
QUIET = {"log_level": "WARNING", "enable_access_log": False}


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Error(f"cannot listen on {host}, port {port}: {error.strerror}") from error


def batch_rows(model: kiln.ray.Shipment, wanted: int) -> int:
    if wanted == 1:
        return 1
    fewest, most = row_limits(model)
    if fewest == most or wanted > most:
        raise Error(
            f"the model takes {'exactly' if fewest == most else 'at most'} {most} rows, so it cannot batch "
            f"{wanted}\n  fix: lower --max-batch, or build it with a first axis that reaches {wanted}"
        )
    return wanted


@contextmanager
def replicas(model: kiln.ray.Shipment, name: str, options: Namespace) -> Iterator[Any]:
    """Gives their handle once all are ready."""
    resources = equal_share(model.device, options.replicas)
    if options.threads:
        resources["num_cpus"] = options.threads
    deployment: Any = serve.deployment(
        Replica,
        num_replicas=options.replicas,
        ray_actor_options={**resources, "runtime_env": {"env_vars": SERVE_SETTINGS}},
        # With room to spare, Ray Serve need not ask the replicas which has any.
        max_ongoing_requests=2 * BATCHES_PER_REPLICA,
        graceful_shutdown_wait_loop_s=0.1,
        logging_config=QUIET,
    )
    if not serve.status().applications:
        serve.start(proxy_location="Disabled", logging_config=QUIET)
    try:
        try:
            handle = serve.run(deployment.bind(model), name=name, route_prefix=None)
        except RuntimeError as error:
            raise Error(f"the replicas did not start: {error}") from error
        yield handle
    finally:
        serve.delete(name)


def run_server(options: Namespace, announce: Callable[[str], None]) -> None:
    listener = listen(options.host, options.port)
    host, port = listener.getsockname()[:2]
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    kiln.ray.init(options.ray, logging_level=logging.ERROR)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # in place of Ray's
    logging.getLogger("ray.serve").setLevel(logging.ERROR)

    given = {"precision": options.precision, "shapes": dict(options.shape)}
    settings = {name: value for name, value in given.items() if value}
    model = kiln.ray.ship(options.model, device=options.device, level=options.level, **settings)
    signature = Signature(model.inputs, model.outputs)
    limits = Limits(
        batches_at_once=BATCHES_PER_REPLICA * options.replicas,
        batch_rows=batch_rows(model, options.max_batch),
        batch_delay_seconds=options.batch_delay / 1000,
        queue=options.max_queue,
        request_bytes=round(options.max_request * 2**20),
    )
    # No other live server has this name, and one that was killed has its replicas replaced.
    # Ray would cut its processes' titles at a dot.
    application = f"kiln-{socket.gethostname()}-{host}-{port}".replace(".", "_")

    def is_ready() -> bool:
        status = serve.status().applications.get(application)
        return bool(
            status and any(each.replica_states.get("RUNNING") for each in status.deployments.values())
        )

    with replicas(model, application, options) as handle:

        async def run(requests: list[Arrays]) -> list[Answer]:
            answers: list[Answer] = await handle.remote(requests)
            return answers

        app = App(options.name, signature, limits, run, is_ready).asgi()
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=30, timeout_keep_alive=90)
        url = f"http://{address}/v2/models/{options.name}"
        announce(
            json.dumps({"url": url, "device": model.device})
            if options.json
            else f"serving {url} on {model.device}"
        )
        uvicorn.Server(config).run([listener])
