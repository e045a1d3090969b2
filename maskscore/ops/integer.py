"""Products in int16 and int8 on the CPU, plain or as differences from a recorded base."""

from dataclasses import dataclass

import torch
from torch import Tensor

from maskscore.ops.arithmetic import Arithmetic
from maskscore.ops.batch import Batch, Deltas
from maskscore.ops.cpu import CpuOps, QuantizedDecoder
from maskscore.ops.weights import ACTIVATIONS, Linear


@dataclass(frozen=True, eq=False)
class _Packed(Linear):
    """`weight` is empty unless plain products are in fp32."""

    inputs: int
    panels: dict[str, Tensor]  # by format


class IntegerOps(CpuOps):
    def __init__(self, arithmetic: Arithmetic) -> None:
        super().__init__()
        self._arithmetic = arithmetic
        self._formats = {
            name: self._native.integer_formats[name] for name in arithmetic.integer_formats
        }
        if arithmetic.direct != "fp32":
            self.kernels = f"C++ {self._instruction_set}"

    def pack(self, linear: Linear) -> Linear:
        outputs, inputs = linear.weight.shape
        weight, panels = self._values(linear.weight, outputs, inputs), {}
        for name, kernels in self._formats.items():
            panels[name] = linear.weight.new_empty(kernels.packed_words(outputs, inputs))
            kernels.pack(weight, panels[name].data_ptr(), outputs, inputs, torch.get_num_threads())
        plain = super().pack(linear).weight if self._arithmetic.direct == "fp32" else torch.empty(0)
        return _Packed(plain, linear.bias, inputs, panels)

    def pack_decoder(self, decoder: Linear) -> Linear:
        if self._arithmetic.direct == "fp32":
            return decoder
        kernels, (vocabulary, width) = self._formats["int16"], decoder.weight.shape
        words = decoder.weight.new_empty((vocabulary, kernels.row_words(width)))
        scales = decoder.weight.new_empty(vocabulary)
        kernels.quantize_rows(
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
        assert isinstance(linear, _Packed)
        direct, narrow = self._arithmetic
        if batch is not None and batch.recording is not None:
            out = self._project(None, x, linear, None)
            batch.recording[linear] = x, out.clone()
            return self._activate(out, activation)
        deltas = None if batch is None else batch.deltas
        if deltas is None and direct == "fp32":
            return self._activate(super().project(None, x, linear), activation)

        out = x.new_empty((len(x), len(linear.bias)))
        if deltas is None or narrow is None:
            self._multiply(direct, x, linear, activation, out, None, None)
        elif direct == "fp32":
            self._multiply(narrow, x, linear, activation, out, deltas, None)
        else:
            self._multiply(narrow, x, linear, activation, out, deltas, deltas.near_rows)
            self._multiply(direct, x, linear, activation, out, deltas, deltas.far_rows)
        return out

    def _multiply(
        self,
        name: str,
        x: Tensor,
        linear: _Packed,
        activation: str | None,
        out: Tensor,
        deltas: Deltas | None,
        rows: Tensor | None,
    ) -> None:
        count, outputs, base = len(x if rows is None else rows), out.shape[1], (0, 0, 0)
        if not count:
            return
        if deltas is not None:
            base_x, base_out = deltas.tape[linear]
            base = (
                self._values(base_x, len(base_x), linear.inputs),
                self._values(base_out, len(base_x), outputs),
                self._indices(deltas.base_rows, len(x)),
            )
        self._formats[name].project(
            self._values(x, len(x), linear.inputs),
            linear.panels[name].data_ptr(),
            self._values(linear.bias, outputs),
            *(*base, self._indices(rows, count), out.data_ptr(), count, outputs, linear.inputs),
            -1 if activation is None else ACTIVATIONS.index(activation),
            torch.get_num_threads(),
        )
