"""A model's first axis as rows, which can run together or apart."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiln import Error
from kiln.ray._shipping import Shipment

Arrays = dict[str, NDArray[Any]]


def row_limits(model: Shipment) -> tuple[int, int]:
    """The fewest and the most rows of one run. Raises if the ports do not all start with the same axis."""
    first = model.inputs[0] if model.inputs else None
    if first is None:
        raise Error("the model has no input to take rows")
    for port in [*model.inputs, *model.outputs]:
        if port.sequence or not port.shape or port.shape[0] != first.shape[0]:
            raise Error(
                f"the model has no batch axis: '{first.name}' is {list(first.shape)} and '{port.name}' is "
                f"{list(port.shape)}\n  fix: export it with the same first axis in every input and output"
            )
    if isinstance(first.shape[0], int):
        return first.shape[0], first.shape[0]
    # Of several profiles, the one that takes most.
    ranges = [[shapes for shapes in profile.values() if shapes[0]] for profile in model.profiles]
    limits = [
        (max(low[0] for low, _, _ in each), min(high[0] for _, _, high in each)) for each in ranges if each
    ]
    return max(limits, key=lambda limit: limit[1], default=(1, sys.maxsize))


def count_of(arrays: Mapping[str, NDArray[Any]]) -> int:
    return len(next(iter(arrays.values())))


def joined(parts: Sequence[Arrays]) -> Arrays:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def rows_of(arrays: Arrays, start: int, count: int) -> Arrays:
    return {name: array[start : start + count] for name, array in arrays.items()}
