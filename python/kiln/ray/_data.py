"""A model as a step of a Ray Data pipeline."""

import os
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kiln import Engine, Error, Port
from kiln.ray._rows import Arrays, count_of, joined, row_limits, rows_of
from kiln.ray._shipping import Shipment, ship

if TYPE_CHECKING:
    from ray.data import Dataset


class Predictor:
    """For `Dataset.map_batches`. It replaces the columns that the model takes by the model's outputs.

    Args:
        model: From `ship`. Its rows must not depend on each other.
        columns: By input, the column that feeds it, where their names differ.
    """

    def __init__(self, model: Shipment, columns: Mapping[str, str] | None = None) -> None:
        self._fewest, self._most = row_limits(model)
        self._columns = _columns_by_port(model, columns or {})
        self._engine = model.load()

    def __call__(self, batch: Mapping[str, NDArray[Any]]) -> Arrays:
        for port, column in self._columns.items():
            if column not in batch:
                raise Error(
                    f"input '{port.name}' needs a column '{column}', but there are only {list(batch)}"
                )
        kept = {name: values for name, values in batch.items() if name not in self._columns.values()}
        inputs = {port.name: batch[column] for port, column in self._columns.items()}
        is_ragged = any(values.dtype == object for values in inputs.values())
        outputs = self._run_by_shape(inputs) if is_ragged else self._run(inputs)
        if lost := kept.keys() & outputs.keys():
            raise Error(
                f"output '{min(lost)}' would replace the column of that name\n  fix: rename the column"
            )
        return kept | outputs

    def _run_by_shape(self, inputs: Arrays) -> Arrays:
        """For columns that hold an array in each row. Rows of the same shapes run together."""
        columns = {name: [_dense(cell, name) for cell in values] for name, values in inputs.items()}
        groups = defaultdict(list)
        for row, cells in enumerate(zip(*columns.values(), strict=True)):
            groups[tuple(map(np.shape, cells))].append(row)
        outputs: Arrays = defaultdict(lambda: np.empty(count_of(inputs), object))
        for rows in groups.values():
            results = self._run(
                {name: np.stack([column[row] for row in rows]) for name, column in columns.items()}
            )
            if len(groups) == 1:
                return results
            for name, values in results.items():
                for row, value in zip(rows, values, strict=True):
                    outputs[name][row] = value
        # Outputs whose rows agree in shape are ordinary columns.
        alike = [name for name, values in outputs.items() if len(set(map(np.shape, values))) == 1]
        return {name: np.stack(list(values)) if name in alike else values for name, values in outputs.items()}

    def _run(self, inputs: Arrays) -> Arrays:
        inputs = {port.name: _converted(inputs[port.name], port) for port in self._columns}
        starts = range(0, max(count_of(inputs), 1), self._most)
        return joined([self._run_padded(rows_of(inputs, start, self._most)) for start in starts])

    def _run_padded(self, inputs: Arrays) -> Arrays:
        count = count_of(inputs)
        if 0 < count < self._fewest:
            inputs = {name: np.resize(x, (self._fewest, *x.shape[1:])) for name, x in inputs.items()}
        return rows_of(self._engine.run(inputs), 0, count)


def _dense(cell: Any, name: str) -> NDArray[Any]:
    """A list of lists in a table arrives as an array of objects, which are arrays again."""
    try:
        is_nested = isinstance(cell, np.ndarray) and cell.dtype == object
        return np.array([_dense(part, name) for part in cell] if is_nested else cell)
    except ValueError:
        raise Error(f"a row for input '{name}' holds lists of different lengths") from None


def _columns_by_port(model: Shipment, columns: Mapping[str, str]) -> dict[Port, str]:
    names = [port.name for port in model.inputs]
    if unknown := columns.keys() - names:
        raise Error(f"the model has no input '{min(unknown)}', only {names}")
    return {port: columns.get(port.name, port.name) for port in model.inputs}


def _converted(values: NDArray[Any], port: Port) -> NDArray[Any]:
    """Tables tend to hold 64-bit numbers. Floats may round, but nothing may overflow or change its kind."""
    if values.dtype == port.dtype:
        return values
    problem = f"input '{port.name}' takes {port.dtype}, and its column holds {values.dtype}"
    are_integers = values.dtype.kind in "iu" and port.dtype.kind in "iu"
    if not are_integers and not (values.dtype.kind == "f" and "float" in port.dtype.name):
        raise Error(problem)
    with np.errstate(over="ignore"):
        result = values.astype(port.dtype)
    if np.any(result != values if are_integers else np.isfinite(result) != np.isfinite(values)):
        raise Error(f"{problem} with values that do not fit")
    return result


def predict(
    dataset: "Dataset",
    model: Shipment | Engine | str | os.PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    batch_size: int = 64,
    **options: Any,
) -> "Dataset":
    """Maps a `Predictor` over the rows, with a GPU or a core for each worker.

    Args:
        model: From `ship`, or what `ship` takes.
        options: Those of `Dataset.map_batches`, such as `compute`, `num_cpus` and `num_gpus`.
    """
    shipment = model if isinstance(model, Shipment) else ship(model)
    # Here these fail at once, and in a worker only when the pipeline runs.
    row_limits(shipment)
    _columns_by_port(shipment, columns or {})
    options.setdefault("num_gpus" if shipment.device == "cuda" else "num_cpus", 1)
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=(shipment, columns),
        batch_size=batch_size,
        batch_format="numpy",
        **options,
    )
