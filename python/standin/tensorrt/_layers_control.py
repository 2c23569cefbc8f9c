"""Loops and conditionals.

The layers inside one are also written outside it, where the boundary layers stand for their first values.
That gives them shapes, and lowering drops whatever no output needs. The body then repeats those layers under
the same names, which hide the outer ones.
"""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from kiln import Error, Network, _native
from tensorrt._draft import Writer
from tensorrt._enums import DataType, LayerType, LoopOutput, TripLimit
from tensorrt._layer import ILayer, ITensor, Setting

if TYPE_CHECKING:
    from tensorrt._network import INetworkDefinition

Part = TypeVar("Part", bound="_Boundary")


class _Boundary(ILayer):
    _STANDS_ALONE = False
    _construct: "_Construct"

    def _write(self, w: Writer) -> str | list[str]:
        return w.inputs()[: self._OUTPUTS]

    def set_input(self, index: int, tensor: ITensor) -> None:
        super().set_input(index, tensor)
        self._network._draft.forget(self._construct)


class _Exit(_Boundary):
    """Takes a result of its construct."""

    def _needs(self) -> list[ILayer]:
        return [self._construct]

    def _write(self, w: Writer) -> str:
        return self._construct._results[self]


class _Construct(ILayer):
    """Written as a layer of its own, though the network does not list it."""

    _STANDS_ALONE = False

    def __init__(self, network: "INetworkDefinition") -> None:
        super().__init__(network, [])
        self._name = f"({type(self).__name__} {network.num_layers})"
        self._parts: list[_Boundary] = []
        self._results: dict[ILayer, str] = {}

    def _add(self, kind: type[Part], /, *inputs: ITensor, **settings: Any) -> Part:
        part = self._network._add(kind, *inputs, **settings)
        part._construct = self
        self._parts.append(part)
        self._network._draft.forget(self)
        return part

    def _all(self, kind: type[Part]) -> list[Part]:
        return [part for part in self._parts if isinstance(part, kind)]

    def _needs(self) -> list[ILayer]:
        entries: list[ILayer] = [part for part in self._parts if not isinstance(part, _Exit)]
        return entries + [layer for part in self._parts for layer in ILayer._needs(part)]

    def _inside(self, w: Writer, entries: list[Any]) -> dict[ILayer, list[_native.SourceLayer]]:
        """The layers that depend on those, with what was written for them."""
        inside: dict[ILayer, list[_native.SourceLayer]] = {}
        for layer, written in w.draft.written.items():
            if layer not in entries and any(each in inside or each in entries for each in layer._needs()):
                inside[layer] = written.nodes
        return inside


def _nested(nodes: list[_native.SourceLayer], inputs: list[str], outputs: list[str]) -> Network:
    network = Network()
    for name in inputs:
        network._network.add_input(name, _native.DType.f32, [])  # the caller decides its type and shape
    for node in nodes:
        network._network.add_layer(node)
    for name in outputs:
        network._network.mark_output(name)
    return network


def _flat(inside: dict[ILayer, list[_native.SourceLayer]]) -> list[_native.SourceLayer]:
    return [node for nodes in inside.values() for node in nodes]


def _key(layer: ILayer, index: int = 0) -> str:
    tensor = layer.get_input(index)
    if tensor is None:
        raise Error(f"input {index} of '{layer.name}' is not set")
    return tensor._key


class IConditionLayer(_Boundary):
    _TYPE = LayerType.CONDITION
    _OUTPUTS = 0


class IIfConditionalInputLayer(_Boundary):
    _TYPE = LayerType.CONDITIONAL_INPUT


class IIfConditionalOutputLayer(_Exit):
    _TYPE = LayerType.CONDITIONAL_OUTPUT


class IIfConditional(_Construct):
    def set_condition(self, condition: ITensor) -> IConditionLayer:
        return self._add(IConditionLayer, condition)

    def add_input(self, input: ITensor) -> IIfConditionalInputLayer:
        return self._add(IIfConditionalInputLayer, input)

    def add_output(
        self, true_subgraph_output: ITensor, false_subgraph_output: ITensor
    ) -> IIfConditionalOutputLayer:
        return self._add(IIfConditionalOutputLayer, true_subgraph_output, false_subgraph_output)

    def _write(self, w: Writer) -> list[str]:
        conditions, exits = self._all(IConditionLayer), self._all(IIfConditionalOutputLayer)
        if len(conditions) != 1:
            raise Error("a conditional needs one condition")
        nodes = _flat(self._inside(w, self._all(IIfConditionalInputLayer)))
        yes, no = (_nested(nodes, [], [_key(each, side) for each in exits]) for side in (0, 1))
        results = w.several(len(exits), "If", _key(conditions[0]), then_branch=yes, else_branch=no)
        self._results = dict(zip(exits, results, strict=True))
        return []


class ITripLimitLayer(_Boundary):
    _TYPE = LayerType.TRIP_LIMIT
    _OUTPUTS = 0
    kind = Setting()


class IRecurrenceLayer(_Boundary):
    _TYPE = LayerType.RECURRENCE
    _MOST_INPUTS = 2

    def _needs(self) -> list[ILayer]:
        first = self._inputs[0]
        return [first._producer] if first is not None and first._producer is not None else []


class IIteratorLayer(_Boundary):
    _TYPE = LayerType.ITERATOR
    axis = Setting(0)
    reverse = Setting(False)

    def _write(self, w: Writer) -> str:
        return self._at(w, w.ints(0))

    def _at(self, w: Writer, trip: str) -> str:
        return w("Gather", _key(self), w("Sub", w.ints(-1), trip) if self.reverse else trip, axis=self.axis)


class ILoopOutputLayer(_Exit):
    _TYPE = LayerType.LOOP_OUTPUT
    _MOST_INPUTS = 2
    kind = Setting()
    axis = Setting(0)

    def _write(self, w: Writer) -> str:
        x = super()._write(w)
        if self.kind == LoopOutput.LAST_VALUE:
            return x
        if self.kind == LoopOutput.REVERSE:
            x = w("Slice", x, *(w.ints([each]) for each in (-1, np.iinfo(np.int64).min, 0, -1)))
        if w[1]:
            padding = w("Sub", w.sizes(1, None), w("Shape", x, end=1))
            x = w("Pad", x, w("Concat", w.ints([0]), padding, axis=0), "", w.ints([0]))
        order = list(range(1, w.rank() + 1))
        order.insert(self.axis, 0)
        return w("Transpose", x, perm=order)


class ILoop(_Construct):
    def add_trip_limit(self, tensor: ITensor, kind: Any) -> ITripLimitLayer:
        return self._add(ITripLimitLayer, tensor, kind=kind)

    def add_recurrence(self, initial_value: ITensor) -> IRecurrenceLayer:
        return self._add(IRecurrenceLayer, initial_value)

    def add_iterator(self, tensor: ITensor, axis: int = 0, reverse: bool = False) -> IIteratorLayer:
        return self._add(IIteratorLayer, tensor, axis=axis, reverse=reverse)

    def add_loop_output(self, tensor: ITensor, kind: Any, axis: int = 0) -> ILoopOutputLayer:
        return self._add(ILoopOutputLayer, tensor, kind=kind, axis=axis)

    def _write(self, w: Writer) -> list[str]:
        limits = {each.kind: _key(each) for each in self._all(ITripLimitLayer)}
        carried, iterators = self._all(IRecurrenceLayer), self._all(IIteratorLayer)
        stacked = [each for each in self._all(ILoopOutputLayer) if each.kind != LoopOutput.LAST_VALUE]
        current = [each._outputs[0]._key for each in carried]
        inside = _flat(self._inside(w, [*carried, *iterators]))

        body = Writer(w.draft, self)
        trip, running = w.draft.new_key(), w.draft.new_key()
        following = [body("Identity", _key(each, 1)) for each in carried]
        goes_on = running
        if TripLimit.WHILE in limits:
            if any(each in self._inside(w, iterators) for each in self._all(ITripLimitLayer)):
                raise Error("the condition of a loop cannot depend on an iterator")
            # The next trip's condition is the same layers on the next values, so it needs a scope of its own.
            renamed = [body.alias(value, name) for value, name in zip(following, current, strict=True)]
            scope = _nested(renamed + inside, [], [limits[TripLimit.WHILE]])
            goes_on = body("If", body("Constant", value=np.array(True)), then_branch=scope, else_branch=scope)
        elements = [body.alias(each._at(body, trip), each._outputs[0]._key) for each in iterators]
        results = [goes_on, *following, *map(_key, stacked)]
        network = _nested(body.nodes + elements + inside, [trip, running, *current], results)

        count = w.cast(limits[TripLimit.COUNT], DataType.INT64) if TripLimit.COUNT in limits else ""
        operands = count, limits.get(TripLimit.WHILE, ""), *map(_key, carried)
        values = w.several(len(carried) + len(stacked), "Loop", *operands, body=network)
        self._results = dict(zip(stacked, values[len(carried) :], strict=True))
        for each in self._all(ILoopOutputLayer):
            if each.kind == LoopOutput.LAST_VALUE:
                if _key(each) not in current:
                    raise Error("only a recurrence has a last value")
                self._results[each] = values[current.index(_key(each))]
        return []
