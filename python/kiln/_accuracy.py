"""How far a result is from a reference."""

from typing import Literal

from numpy.typing import ArrayLike

from kiln import _arrays, _native

Measure = Literal["relative", "l0", "l1", "l2", "linf", "cosine"]


def loss(
    got: ArrayLike, want: ArrayLike, measure: Measure = "relative", *, atol: float = 1e-5, rtol: float = 1e-5
) -> float:
    """One of the measures of `kiln check`: 0 for a perfect match, infinite for a NaN or another shape."""
    return _native.loss(
        _arrays.to_tensor(got, "the result"), _arrays.to_tensor(want, "the reference"), measure, atol, rtol
    )
