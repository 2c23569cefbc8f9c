"""The bodies of the Open Inference (KServe v2) HTTP protocol, with its extension for binary tensors."""

import json
import math
import sys
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiln import Error, Port

JSON_LENGTH_HEADER = "inference-header-content-length"
MOST_AXES = 32

# By NumPy's name.
DATATYPES = {
    "bool": "BOOL",
    **{f"{kind}{bits}": f"{kind.upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
}
# Ignoring these would give the client something other than what it asked for.
UNSUPPORTED_PARAMETERS = ("classification", "shared_memory_region")


class RequestError(Exception):
    """What the client is told, with the HTTP status."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Request:
    id: str | None
    inputs: dict[str, NDArray[Any]]
    # The outputs to send, and for each whether in binary.
    outputs: dict[str, bool]


class Signature:
    """A model's inputs and outputs, as the protocol has them."""

    def __init__(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        for port in [*inputs, *outputs]:
            if port.sequence or port.optional:
                raise Error(f"'{port.name}' is a sequence or optional, which the protocol cannot carry")
            if port.dtype.name not in DATATYPES:
                raise Error(f"'{port.name}' has the type {port.dtype}, which the protocol cannot carry")
        self._inputs = {port.name: port for port in inputs}
        self._outputs = {port.name: port for port in outputs}
        self._datatypes = {port.dtype: DATATYPES[port.dtype.name] for port in [*inputs, *outputs]}

    def metadata(self) -> dict[str, list[dict[str, Any]]]:
        def describe(port: Port) -> dict[str, Any]:
            shape = [size if isinstance(size, int) else -1 for size in port.shape]
            return {"name": port.name, "datatype": self._datatypes[port.dtype], "shape": shape}

        return {
            "inputs": [*map(describe, self._inputs.values())],
            "outputs": [*map(describe, self._outputs.values())],
        }

    def parse(self, body: bytes, json_length: str | None) -> Request:
        """Leaves it to the engine to judge the shapes."""
        head, binary = _split(body, json_length)
        inputs = {}
        for name, tensor in _named(head, "inputs", self._inputs).items():
            size = _parameters(tensor).get("binary_data_size")
            inputs[name] = self._read_tensor(tensor, None if size is None else _taken(binary, size, name))
            binary = binary[size or 0 :]
        if missing := self._inputs.keys() - inputs.keys():
            raise RequestError(f"input '{min(missing)}' is missing")
        if binary:
            raise RequestError(f"{len(binary)} bytes after the JSON belong to no input")

        all_binary = _flag(head, "binary_data_output", False)
        wanted = _named(head, "outputs", self._outputs) or {name: {} for name in self._outputs}
        outputs = {name: _flag(tensor, "binary_data", all_binary) for name, tensor in wanted.items()}
        return Request(_field(head, "id", str, None), inputs, outputs)

    def respond(
        self, request: Request, results: Mapping[str, NDArray[Any]], model: Mapping[str, str]
    ) -> tuple[bytes, int | None]:
        """The body, and the length of its JSON if binary tensors follow."""
        tensors, binaries = [], []
        for name, is_binary in request.outputs.items():
            array = results[name]
            tensor: dict[str, Any] = {
                "name": name,
                "datatype": self._datatypes[array.dtype],
                "shape": array.shape,
            }
            if is_binary:
                tensor["parameters"] = {"binary_data_size": array.nbytes}
                binaries.append(array.tobytes())
            else:
                tensor["data"] = array.ravel().tolist()
            tensors.append(tensor)
        identity = {} if request.id is None else {"id": request.id}
        head = json.dumps({**model, **identity, "outputs": tensors}, separators=(",", ":")).encode()
        return b"".join([head, *binaries]), len(head) if binaries else None

    def _read_tensor(self, tensor: dict[str, Any], raw: memoryview | None) -> NDArray[Any]:
        port = self._inputs[tensor["name"]]
        what, datatype = f"input '{port.name}'", self._datatypes[port.dtype]
        if tensor.get("datatype") != datatype:
            raise RequestError(f"{what} must have the datatype {datatype}")
        shape = tensor.get("shape")
        if not isinstance(shape, list) or len(shape) > MOST_AXES or not all(map(_is_size, shape)):
            raise RequestError(f"{what} must have a shape, as a list of sizes")
        if (raw is None) == ("data" not in tensor):
            raise RequestError(f"{what} must have either data or a binary_data_size")

        count = math.prod(shape)
        if raw is None:
            array = _from_json(tensor["data"], port.dtype, what)
            if array.size != count:
                raise RequestError(f"{what} has {array.size} values, and its shape {shape} needs {count}")
        elif len(raw) != (needed := count * port.dtype.itemsize):
            raise RequestError(f"{what} has {len(raw)} bytes, and its shape {shape} needs {needed}")
        else:
            array = (
                np.frombuffer(raw, np.uint8) != 0 if datatype == "BOOL" else np.frombuffer(raw, port.dtype)
            )
        try:
            return array.reshape(shape)
        except ValueError:  # it is empty, but the other sizes multiply past 64 bits
            raise RequestError(f"the shape of {what} is too large") from None


def too_large(limit: int) -> RequestError:
    return RequestError(f"the request is over the server's limit of {limit} bytes", 413)


def decompressed(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise RequestError("the Content-Encoding must be gzip or deflate", 415)
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # takes either header
    try:
        body = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise RequestError(f"the body is not {encoding}: {error}") from None
    if len(body) > limit:
        raise too_large(limit)
    if not stream.eof or stream.unused_data:
        raise RequestError(f"the body is not one whole {encoding} stream")
    return body


def _split(body: bytes, json_length: str | None) -> tuple[dict[str, Any], memoryview]:
    try:
        length = len(body) if json_length is None else int(json_length)
    except ValueError:
        length = -1
    if not 0 <= length <= len(body):
        raise RequestError(f"Inference-Header-Content-Length must be from 0 to the body's {len(body)} bytes")
    try:
        head = json.loads(body[:length])
    except (ValueError, RecursionError) as error:
        raise RequestError(f"the request is not JSON: {error}") from None
    if not isinstance(head, dict):
        raise RequestError("the request must be a JSON object")
    return head, memoryview(body)[length:]


def _field(holder: dict[str, Any], name: str, kind: type, default: Any) -> Any:
    """Some clients write null for what they leave out."""
    value = holder.get(name)
    if value is not None and not isinstance(value, kind):
        word = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}[kind]
        raise RequestError(f"'{name}' must be {word}")
    return default if value is None else value


def _parameters(holder: dict[str, Any]) -> dict[str, Any]:
    parameters: dict[str, Any] = _field(holder, "parameters", dict, {})
    for name in UNSUPPORTED_PARAMETERS:
        if parameters.get(name):
            raise RequestError(f"the parameter '{name}' is not supported")
    return parameters


def _flag(holder: dict[str, Any], name: str, default: bool) -> bool:
    return bool(_field(_parameters(holder), name, bool, default))


def _named(head: dict[str, Any], field: str, ports: Mapping[str, Port]) -> dict[str, dict[str, Any]]:
    tensors: dict[str, dict[str, Any]] = {}
    for tensor in _field(head, field, list, []):
        name = tensor.get("name") if isinstance(tensor, dict) else None
        if not isinstance(name, str):
            raise RequestError(f"each of the {field} must be an object with a name")
        if name not in ports:
            raise RequestError(f"'{name:.100}' is none of the model's {field}, which are {list(ports)}")
        if name in tensors:
            raise RequestError(f"'{name}' is among the {field} twice")
        tensors[name] = tensor
    return tensors


def _is_size(value: object) -> bool:
    return type(value) is int and 0 <= value <= sys.maxsize


def _taken(binary: memoryview, size: Any, name: str) -> memoryview:
    if not _is_size(size) or size > len(binary):
        raise RequestError(f"the binary_data_size of '{name}' must be from 0 to the {len(binary)} bytes left")
    return binary[:size]


def _from_json(data: object, dtype: np.dtype[Any], what: str) -> NDArray[Any]:
    """From a flat or a nested list. NumPy alone would take strings for numbers, and cut off fractions."""
    if not isinstance(data, list):
        raise RequestError(f"the data of {what} must be a list")
    while (kinds := set(map(type, data))) == {list}:
        data = list(chain.from_iterable(data))
    allowed: set[type] = {bool} if dtype.kind == "b" else {int} if dtype.kind in "iu" else {int, float}
    if not kinds <= allowed:
        raise RequestError(f"the data of {what} holds a value that is no {DATATYPES[dtype.name]}")
    out_of_range = RequestError(f"the data of {what} holds a value beyond {DATATYPES[dtype.name]}'s range")
    if (
        dtype.kind in "iu"
        and data
        and not np.iinfo(dtype).min <= min(data) <= max(data) <= np.iinfo(dtype).max
    ):
        raise out_of_range
    if float not in allowed:
        return np.array(data, dtype)
    try:
        wide = np.array(data, np.float64)
    except OverflowError:
        raise out_of_range from None
    with np.errstate(over="ignore"):
        array = wide.astype(dtype)
    if np.any(np.isinf(array) != np.isinf(wide)):
        raise out_of_range
    return array
