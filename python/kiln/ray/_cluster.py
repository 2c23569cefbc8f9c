"""Starts or joins a cluster. One that is on this machine listens on loopback and contacts nothing else."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from unittest import mock

import ray
from ray._private.node import Node
from ray._private.parameter import RayParams

from kiln import Error, _native

LOOPBACK = "127.0.0.1"


def init(address: str = "local", **options: Any) -> None:
    """Joins the cluster at `address`, or with "local" starts one that ends with this process.

    The options are those of `ray.init`.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local" or address.rpartition(":")[0] in (LOOPBACK, "localhost"):
        # Otherwise Ray replaces a loopback address with the one that leads to the internet, and listens on
        # every interface. The variable's name is misleading; Ray's other processes inherit it.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        _replace("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        options["_node_ip_address"] = LOOPBACK
    # The dashboard's process asks the cloud providers' metadata services where it is, even if the dashboard
    # and usage statistics are both off. No setting keeps it from starting.
    with mock.patch.object(Node, "start_api_server"):
        try:
            ray.init(address, **options)
        except Exception as error:  # a slow start is a bare Exception
            raise Error(f"cannot use Ray at '{address}': {error}") from error


def keep_replica_on_loopback() -> None:
    """Each replica of Ray Serve opens a port on every interface, even on a node that is on loopback."""
    if ray.util.get_node_ip_address() == LOOPBACK:
        listen = import_module("ray._common.tls_utils").add_port_to_grpc_server
        _replace(
            "ray.serve._private.replica.add_port_to_grpc_server",
            lambda server, _address: listen(server, f"{LOOPBACK}:0"),
        )


def _replace(name: str, value: object) -> None:
    """For good. A release of Ray that lacks the name fails here, and so opens no port unnoticed."""
    mock.patch(name, value).start()


@contextmanager
def local_node(num_cpus: int = 1, variables: Mapping[str, str] = {}) -> Iterator[str]:
    """Adds a node without GPUs to a local cluster, to try a job on several, and gives its id.

    Leaving the block kills the node. `variables` are added to its environment.
    """
    if ray.util.get_node_ip_address() != LOOPBACK:
        raise Error("a local node can join only a cluster that kiln.ray.init() has started")
    # `ray start` refuses to add a node to a cluster that is kept on loopback.
    parameters = RayParams(
        gcs_address=ray.get_runtime_context().gcs_address,
        node_ip_address=LOOPBACK,
        num_cpus=num_cpus,
        num_gpus=0,
        include_log_monitor=False,
        dashboard_agent_listen_port=0,
    )
    with mock.patch.dict(os.environ, variables):
        node = Node(parameters, head=False)
    try:
        yield node.node_id
    finally:
        node.kill_all_processes(check_alive=False, wait=True)


def chosen_device(device: str) -> str:
    """That of the cluster's workers: cuda or cpu."""
    has_gpus = ray.cluster_resources().get("GPU", 0) > 0
    if device not in ("auto", "cpu", "cuda"):
        raise Error(f"on Ray the device is auto, cpu or cuda, not '{device}', since Ray hands out the GPUs")
    if device == "cuda" and not has_gpus:
        raise Error("the Ray cluster has no GPU\n  fix: use the device cpu")
    return "cuda" if has_gpus and device != "cpu" else "cpu"


def kind_of(device: str) -> str:
    """In a worker: a name that devices share if one's tuning suits the other."""
    return _native.open_device(device).description


def capacities(device: str) -> list[int]:
    """The number of GPUs or cores on each node that has any."""
    resource = "GPU" if device == "cuda" else "CPU"
    counts = [int(node["Resources"].get(resource, 0)) for node in ray.nodes() if node["Alive"]]
    if not any(counts):
        raise Error(f"no node of the Ray cluster has a {resource} to give")
    return [count for count in counts if count > 0]


def equal_share(device: str, workers: int) -> dict[str, float]:
    """What each of that many workers may ask of Ray: a GPU or a part of one, or as many cores as fit."""
    counts = capacities(device)
    # Ray counts in ten-thousandths, so a third must be rounded down.
    part = math.floor(1e4 / math.ceil(workers / sum(counts))) / 1e4
    if device == "cuda":
        return {"num_gpus": part, "num_cpus": 0}
    fitting = [cores for cores in range(1, max(counts) + 1) if sum(n // cores for n in counts) >= workers]
    return {"num_cpus": max(fitting, default=part)}
