"""Sample inputs for calibration, and what a quantised build found."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kiln import _arrays, _native
from kiln._native import Error

# One sample, or any number. A sample is arrays by name, a tuple of them in order, or a model's only input.
Samples = Mapping[str, Any] | Iterable[Any]


@dataclass(frozen=True)
class Quantization:
    """`quantized_layers` of the engine's convolutions and matrix products have quantised weights."""

    layers: int
    quantized_layers: int
    # The largest relative error of an output on the samples; None if there were none.
    error: float | None
    # The ranges, as a calibration cache in TensorRT's format.
    cache: bytes = field(repr=False)


def copied_samples(samples: Samples, inputs: Sequence[str]) -> list[dict[str, _native.Tensor]]:
    """Each is copied at once, since a loader may fill the same memory with the next."""
    is_one = isinstance(samples, Mapping) or hasattr(samples, "__dlpack__")
    copies = []
    for sample in [samples] if is_one else samples:
        arrays = sample if isinstance(sample, Mapping) else _named(sample, inputs)
        copies.append({name: _copied(value, f"sample input '{name}'") for name, value in arrays.items()})
    if not copies:
        raise Error("there are no samples")
    return copies


def _named(sample: Any, inputs: Sequence[str]) -> dict[str, Any]:
    arrays = sample if isinstance(sample, tuple) else (sample,)
    if len(arrays) != len(inputs):
        raise Error(f"a sample has {len(arrays)} arrays, but the model's inputs are {', '.join(inputs)}")
    return dict(zip(inputs, arrays, strict=True))


def _copied(value: Any, what: str) -> _native.Tensor:
    return _arrays.to_tensor(np.array(_arrays.to_numpy(_arrays.from_anywhere(value, what))), what)
