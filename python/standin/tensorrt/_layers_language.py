"""Layers of language models, as ONNX layers."""

from typing import Any

from kiln import Error
from tensorrt._draft import Writer
from tensorrt._enums import CausalMaskKind, LayerType, MoEActType
from tensorrt._layer import ILayer, ITensor, Setting


class IAttention(ILayer):
    _TYPE = LayerType.ATTENTION_OUTPUT
    _MOST_INPUTS = 4
    norm_op = Setting()
    causal_kind = Setting(CausalMaskKind.NONE)
    # It only permits other kernels than the fused one, which kiln always may use.
    decomposable = Setting(False)
    mask = property(lambda self: self.get_input(3), lambda self, mask: self.set_input(3, mask))

    @property
    def causal(self) -> bool:
        return bool(self.causal_kind != CausalMaskKind.NONE)

    @causal.setter
    def causal(self, causal: bool) -> None:
        self.causal_kind = CausalMaskKind.UPPER_LEFT if causal else CausalMaskKind.NONE

    def _write(self, w: Writer) -> str:
        if self.norm_op.name != "SOFTMAX":
            raise Error("attention needs the softmax\n  fix: add two matrix products instead")
        if self.causal_kind != CausalMaskKind.LOWER_RIGHT:
            return w("Attention", *w.inputs(), scale=1.0, is_causal=self.causal)
        if w[3]:
            raise Error("attention that is causal from the lower right takes no mask")
        queries, keys = w.extent(w[0], -2), w.extent(w[1], -2)
        last_seen = w("Add", w.positions(queries, 0, 2), w("Sub", keys, queries))
        mask = w("LessOrEqual", w.positions(keys, 1, 2), last_seen)
        return w("Attention", w[0], w[1], w[2], mask, scale=1.0)


class IRotaryEmbeddingLayer(ILayer):
    _TYPE = LayerType.ROTARY_EMBEDDING
    _MOST_INPUTS = 4
    interleaved = Setting()
    rotary_embedding_dim = Setting()

    def _write(self, w: Writer) -> str:
        return w(
            "RotaryEmbedding",
            *w.inputs(),
            interleaved=bool(self.interleaved),
            rotary_embedding_dim=self.rotary_embedding_dim,
        )


class IKVCacheUpdateLayer(ILayer):
    """Writes the update into a cache of [batch, heads, length, size], from each sequence's index on."""

    _TYPE = LayerType.KV_CACHE_UPDATE
    cache_mode = Setting()

    def _write(self, w: Writer) -> str:
        return w("TensorScatter", w[0], w[1], w.sizes(2, None), axis=-2, mode="linear")


class IMoELayer(ILayer):
    """Every expert works on every token, and the results of the selected ones are kept."""

    _TYPE = LayerType.MOE
    _MOST_INPUTS = 9
    _WEIGHTS, _BIASES = 3, 6  # the inputs of the gate, the up and the down projection start there
    activation_type = Setting(MoEActType.NONE)

    def set_gated_weights(
        self, fc_gate_weights: ITensor, fc_up_weights: ITensor, fc_down_weights: ITensor, activation_type: Any
    ) -> None:
        for index, tensor in enumerate((fc_gate_weights, fc_up_weights, fc_down_weights), self._WEIGHTS):
            self.set_input(index, tensor)
        self.activation_type = activation_type

    def set_gated_biases(
        self, fc_gate_biases: ITensor, fc_up_biases: ITensor, fc_down_biases: ITensor
    ) -> None:
        for index, tensor in enumerate((fc_gate_biases, fc_up_biases, fc_down_biases), self._BIASES):
            self.set_input(index, tensor)

    def _write(self, w: Writer) -> str:
        if not w[self._WEIGHTS]:
            raise Error("the experts have no weights\n  fix: call set_gated_weights")

        def project(x: str, which: int, equation: str) -> str:
            product = w("Einsum", x, w[self._WEIGHTS + which], equation=equation)
            return w("Add", product, w[self._BIASES + which]) if w[self._BIASES + which] else product

        gate, up = (project(w[0], which, "bsh,ehi->bsei") for which in (0, 1))
        if self.activation_type == MoEActType.SILU:
            gate = w("Mul", gate, w("Sigmoid", gate))
        results = project(w("Mul", gate, up), 2, "bsei,eih->bseh")
        selected = w("GatherND", results, w("Unsqueeze", w.sizes(1, None), w.ints([-1])), batch_dims=2)
        return w("Einsum", selected, w("CastLike", w[2], selected), equation="bskh,bsk->bsh")
