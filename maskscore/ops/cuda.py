"""fp16 or fp32 on an NVIDIA GPU: cuBLAS for plain products, csrc/cuda and Triton for the rest.

Kernels are imported where they are launched. A missing Triton or an extension built without nvcc
then fails like any other broken kernel, and the check at load puts the twin in its place.
"""

from types import ModuleType

import torch
from torch import Tensor

from maskscore.ops.batch import Batch
from maskscore.ops.native import NativeOps, extension
from maskscore.ops.reference import HeadResult
from maskscore.ops.weights import Attention, Embeddings, Linear, Norm


def kernels() -> ModuleType:
    if not hasattr(extension(), "cuda"):
        raise ImportError("maskscore was installed without nvcc")
    return extension().cuda


class CudaOps(NativeOps):
    kernels = "CUDA, Triton and cuBLAS"

    def stream(self) -> int:
        return torch.cuda.current_stream(self.device).cuda_stream

    def embed(self, batch: Batch, embeddings: Embeddings) -> Tensor:
        if embeddings.positions is None:
            return super().embed(batch, embeddings)  # a lookup, then `add_norm`
        out, arguments = self._embed_arguments(batch, embeddings)
        kernels().embed(*arguments, self.dtype == torch.float16, self.stream())
        return out

    def expand(self, batch: Batch, sources: Tensor) -> Tensor:
        out, arguments = self._expand_arguments(batch, sources)
        row_bytes = out.shape[1] * out.itemsize
        kernels().expand(*arguments, batch.shape.longest, row_bytes, self.stream())
        return out

    def project_activate(
        self, batch: Batch | None, x: Tensor, linear: Linear, activation: str
    ) -> Tensor:
        from maskscore.kernels.product import project_activate

        return project_activate(x, linear.weight, linear.bias, activation)

    def gate(self, x: Tensor, activation: str) -> Tensor:
        from maskscore.kernels.product import gate

        return gate(x, activation)

    def add_norm(
        self, x: Tensor, residual: Tensor | None, norm: Norm, keeps_sum: bool = False
    ) -> Tensor:
        from maskscore.kernels.norm import add_norm

        return add_norm(x, residual, norm.gain, norm.shift, norm.epsilon, keeps_sum)

    def attend(self, batch: Batch, qkv: Tensor, attention: Attention) -> Tensor:
        from maskscore.kernels.attention import attend
        from maskscore.kernels.rotary import rotate

        starts, longest = batch.device.row_starts, batch.shape.longest
        if attention.rotary is not None:
            rotate(qkv, starts, longest, attention.rotary)
        return attend(qkv, starts, longest, attention.heads, attention.sliding_window)

    def attend_reads(self, batch: Batch, probes: Tensor, x: Tensor, heads: int) -> Tensor:
        from maskscore.kernels.attention import attend_reads

        layout = batch.device
        return attend_reads(
            probes, x, layout.read_starts, layout.row_starts, batch.shape.most_reads
        )

    def head(self, x: Tensor, decoder: Linear, targets: Tensor, keep_logits: bool) -> HeadResult:
        from maskscore.kernels.head import head

        result = HeadResult.empty(x, len(decoder.bias), keep_logits)
        head(x, decoder.weight, decoder.bias, targets, *result)
        return result
