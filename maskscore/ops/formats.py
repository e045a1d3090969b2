"""The CPU's own products, in the formats of csrc/cpu/formats.h, with or without a base."""

from collections.abc import Iterator
from ctypes import Structure, addressof, c_int64, c_void_p
from dataclasses import dataclass

import torch
from torch import Tensor

from maskscore.ops.arithmetic import Arithmetic
from maskscore.ops.batch import Batch, Deltas
from maskscore.ops.cpu import CpuOps, QuantizedDecoder, activation_code
from maskscore.ops.weights import LayerTail, Linear


@dataclass(frozen=True, eq=False)
class _Packed(Linear):
    """`weight` is empty unless plain products are oneDNN's."""

    inputs: int
    panels: dict[str, Tensor]  # by format


class _Product(Structure):
    """As Product in csrc/cpu/kernels.h."""

    _fields_ = (
        *((name, c_void_p) for name in ("packed", "bias", "base_x", "base_out")),
        *((name, c_int64) for name in ("outputs", "inputs")),
    )


class FormatOps(CpuOps):
    def __init__(self, arithmetic: Arithmetic) -> None:
        super().__init__()
        self._arithmetic = arithmetic
        self._formats = {name: f for name, f in self._native.formats.items() if name in arithmetic}
        self._direct_is_own = arithmetic.direct in self._formats
        if arithmetic.direct == "int16":
            self._attend = self._native.attend_int16
        if self._direct_is_own:
            self.kernels = f"C++ {self._instruction_set}"

    def pack(self, linear: Linear) -> Linear:
        outputs, inputs = linear.weight.shape
        weight, panels = self._values(linear.weight, outputs, inputs), {}
        for name, kernels in self._formats.items():
            panels[name] = self._empty(kernels.packed_words(outputs, inputs))
            kernels.pack(weight, panels[name].data_ptr(), outputs, inputs, torch.get_num_threads())
        plain = torch.empty(0) if self._direct_is_own else super().pack(linear).weight
        return _Packed(plain, linear.bias, inputs, panels)

    def pack_decoder(self, decoder: Linear) -> Linear:
        if not self._arithmetic.integer_formats:
            return decoder
        vocabulary, width = decoder.weight.shape
        words = self._empty(vocabulary, self._native.head_words(width))
        scales = decoder.weight.new_empty(vocabulary)
        self._native.quantize_for_head(
            *(self._values(decoder.weight, vocabulary, width), words.data_ptr(), scales.data_ptr()),
            *(vocabulary, width, torch.get_num_threads()),
        )
        return QuantizedDecoder(decoder.weight, decoder.bias, words, scales)

    def project(self, batch: Batch | None, x: Tensor, linear: Linear) -> Tensor:
        return self._project(batch, x, linear, None)

    def project_activate(
        self, batch: Batch | None, x: Tensor, linear: Linear, activation: str
    ) -> Tensor:
        return self._project(batch, x, linear, activation)

    def _project(
        self, batch: Batch | None, x: Tensor, linear: Linear, activation: str | None
    ) -> Tensor:
        if batch and batch.recording is not None:
            out = self._project(None, x, linear, None)
            batch.recording[linear] = x, self._empty(*out.shape).copy_(out)
            return self._activate(out, activation)
        deltas = batch.deltas if batch else None
        if not (deltas or self._direct_is_own):
            return self._activate(super().project(None, x, linear), activation)

        out = self._empty(len(x), len(linear.bias))
        for name, selection in self._selections(deltas, out):
            product = self._product(name, linear, deltas)
            self._formats[name].project(
                self._values(x, len(x), product.inputs),
                addressof(product),
                activation_code(activation),
                *selection,
            )
        return out

    def finish_layer(
        self, batch: Batch | None, context: Tensor, residual: Tensor, tail: LayerTail
    ) -> Tensor:
        deltas = batch.deltas if batch else None
        if (batch and batch.recording is not None) or not (deltas or self._direct_is_own):
            return super().finish_layer(batch, context, residual, tail)

        rows, width, out = len(context), len(tail.output.bias), self._empty(*context.shape)
        for name, selection in self._selections(deltas, out):
            output, up, down = (
                self._product(name, p, deltas) for p in (tail.output, tail.up, tail.down)
            )
            self._formats[name].finish_layer(
                *(self._values(context, rows, width), self._values(residual, rows, width)),
                tail.is_pre_norm,
                *(addressof(output), *self._norm_arguments(tail.attention_norm, width)),
                *(addressof(up), activation_code(tail.activation)),
                *(addressof(down), *self._norm_arguments(tail.final_norm, width)),
                *selection,
            )
        return out

    def _selections(self, deltas: Deltas | None, out: Tensor) -> Iterator[tuple[str, tuple]]:
        """Each format in use, with the arguments that name its rows."""
        direct, narrow = self._arithmetic
        threads = torch.get_num_threads()
        if deltas is None or narrow is None:
            yield direct, (0, 0, out.data_ptr(), len(out), threads)
            return
        base_rows = self._indices(deltas.base_rows, len(out))
        for name, rows in ((narrow, deltas.near_rows), ("int16", deltas.far_rows)):
            if count := len(rows):
                yield name, (self._indices(rows, count), base_rows, out.data_ptr(), count, threads)

    def _product(self, name: str, linear: Linear, deltas: Deltas | None) -> _Product:
        assert isinstance(linear, _Packed)
        outputs, base = len(linear.bias), (0, 0)
        if deltas is not None:
            x, out = deltas.tape[linear]
            base = self._values(x, len(x), linear.inputs), self._values(out, len(x), outputs)
        bias = self._values(linear.bias, outputs)
        return _Product(linear.panels[name].data_ptr(), bias, *base, outputs, linear.inputs)
