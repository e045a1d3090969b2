"""fp32 on the CPU: oneDNN for the dense products, csrc/cpu for the rest."""

import os
from ctypes import Structure, addressof, c_int64, c_void_p
from dataclasses import dataclass
from types import ModuleType

import torch
from torch import Tensor

from maskscore.arguments import check_choice
from maskscore.ops.batch import Batch
from maskscore.ops.native import NativeOps, extension
from maskscore.ops.pool import Pool
from maskscore.ops.reference import HeadResult
from maskscore.ops.weights import ACTIVATIONS, Attention, Embeddings, Linear, Norm

_TYPICAL_ROWS = 1024  # oneDNN chooses its weight format for a row count


def _has_onednn() -> bool:
    """These ops are private to torch, and absent from some of its builds."""
    x = torch.ones((4, 4), dtype=torch.float32, device="cpu")
    try:
        packed = torch.ops.mkldnn._reorder_linear_weight(x, _TYPICAL_ROWS)
        return bool(
            (torch.ops.mkldnn._linear_pointwise(x, packed, x[0], "none", [], "") == 5).all()
        )
    except (AttributeError, RuntimeError):
        return False


def activation_code(activation: str | None) -> int:
    return -1 if activation is None else ACTIVATIONS.index(activation)


def instruction_set() -> tuple[str, ModuleType]:
    available = extension().instruction_sets
    name = os.environ.get("MASKSCORE_ISA") or next(iter(available))
    check_choice("On this processor, MASKSCORE_ISA", name, available)
    return name, available[name]


@dataclass(frozen=True, eq=False)
class QuantizedDecoder(Linear):
    words: Tensor  # the weight's rows in int16
    scales: Tensor


class _AttendOptions(Structure):
    """As AttendOptions in csrc/cpu/kernels.h."""

    _fields_ = (
        *((name, c_void_p) for name in ("rotary", "read_starts", "read_rows")),
        ("sliding_window", c_int64),
    )


class CpuOps(NativeOps):
    def __init__(self, prepack: bool = True) -> None:
        """Packing the weights does not repay its time in a single pass."""
        super().__init__(torch.device("cpu"), torch.float32)
        self._instruction_set, self._native = instruction_set()
        self._prepack = prepack
        self._pool = Pool()
        self._attend = self._native.attend
        self._onednn = _has_onednn()
        self.kernels = f"C++ {self._instruction_set} and {'oneDNN' if self._onednn else 'BLAS'}"

    def _empty(self, *shape: int) -> Tensor:
        return self._pool.empty(*shape)

    def pack(self, linear: Linear) -> Linear:
        if not (self._onednn and self._prepack):
            return linear
        weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight, _TYPICAL_ROWS)
        return Linear(weight, linear.bias)

    def embed(self, batch: Batch, embeddings: Embeddings) -> Tensor:
        if embeddings.positions is None:
            return super().embed(batch, embeddings)  # a lookup, then `add_norm`
        out, arguments = self._embed_arguments(batch, embeddings)
        self._native.embed(*arguments, torch.get_num_threads())
        return out

    def expand(self, batch: Batch, sources: Tensor) -> Tensor:
        out, arguments = self._expand_arguments(batch, sources)
        self._native.expand(*arguments, out.shape[1], torch.get_num_threads())
        return out

    def project(self, batch: Batch | None, x: Tensor, linear: Linear) -> Tensor:
        if not self._onednn:
            return super().project(batch, x, linear)
        return torch.ops.mkldnn._linear_pointwise(x, linear.weight, linear.bias, "none", [], "")

    def project_activate(
        self, batch: Batch | None, x: Tensor, linear: Linear, activation: str
    ) -> Tensor:
        return self._activate(self.project(batch, x, linear), activation)

    def _activate(self, out: Tensor, activation: str | None) -> Tensor:
        if activation is None:
            return out
        self._native.activate(
            self._values(out, *out.shape),
            *out.shape,
            activation_code(activation),
            torch.get_num_threads(),
        )
        return out

    def gate(self, x: Tensor, activation: str) -> Tensor:
        rows, width = len(x), x.shape[1] // 2
        out = self._empty(rows, width)
        self._native.gate(
            *(self._values(x, rows, 2 * width), out.data_ptr(), rows, width),
            *(activation_code(activation), torch.get_num_threads()),
        )
        return out

    def begin_stream(self, x: Tensor) -> Tensor:
        return self._empty(*x.shape).copy_(x)

    def add_norm(
        self, x: Tensor, residual: Tensor | None, norm: Norm, keeps_sum: bool = False
    ) -> Tensor:
        rows, width = x.shape
        self._native.add_norm(
            self._values(x, rows, width),
            self._values(residual, rows, width),
            keeps_sum,
            *self._norm_arguments(norm, width),
            rows,
            width,
            torch.get_num_threads(),
        )
        return x

    def attend(self, batch: Batch, qkv: Tensor, attention: Attention) -> Tensor:
        shape, width = batch.shape, qkv.shape[1] // 3
        out = self._empty(shape.rows, width)
        queries = self._values(qkv, shape.rows, 3 * width)
        keys, values = (queries + part * width * qkv.itemsize for part in (1, 2))
        starts = self._indices(batch.device.row_starts, shape.copies + 1)
        heads, head_dim, rotary = attention.heads, width // attention.heads, attention.rotary
        options = _AttendOptions(
            sliding_window=-1 if attention.sliding_window is None else attention.sliding_window
        )
        if rotary is not None:
            options.rotary = self._values(rotary[: shape.longest], shape.longest, head_dim // 2, 2)
        if attention.reads_only:
            options.read_starts = self._indices(batch.device.read_starts, shape.copies + 1)
            options.read_rows = self._indices(batch.device.read_rows, shape.reads)
        self._attend(
            *(queries, keys, values, 3 * width, starts, 1, starts, out.data_ptr()),
            *(
                shape.copies,
                shape.longest,
                heads,
                head_dim,
                addressof(options),
                torch.get_num_threads(),
            ),
        )
        return out

    def attend_reads(self, batch: Batch, probes: Tensor, x: Tensor, heads: int) -> Tensor:
        shape, width = batch.shape, x.shape[1]
        out = self._empty(*probes.shape)
        rows = self._values(x, shape.rows, width)
        self._native.attend(
            *(self._values(probes, shape.reads, heads * width), rows, rows, width),
            *(self._indices(batch.device.read_starts, shape.copies + 1), heads),
            *(self._indices(batch.device.row_starts, shape.copies + 1), out.data_ptr()),
            *(shape.copies, shape.longest, 1, width, 0, torch.get_num_threads()),
        )
        return out

    def head(self, x: Tensor, decoder: Linear, targets: Tensor, keep_logits: bool) -> HeadResult:
        reads, (vocabulary, width) = len(x), decoder.weight.shape
        result = HeadResult.empty(x, vocabulary, keep_logits)
        quantized = (0, 0)
        if isinstance(decoder, QuantizedDecoder):
            quantized = decoder.words.data_ptr(), decoder.scales.data_ptr()
        self._native.head(
            self._values(x, reads, width),
            self._values(decoder.weight, vocabulary, width),
            *quantized,
            self._values(decoder.bias, vocabulary),
            self._indices(targets, reads),
            *(0 if field is None else field.data_ptr() for field in result),
            *(reads, vocabulary, width, torch.get_num_threads()),
        )
        return result
