"""Compiles every Triton launch of a forward pass for one architecture, and reports on each as JSON.

    python -m tests.support.compile_only 90

Tensors live on the meta device, which also catches any that was left on the host.
"""

import json
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from maskscore.checkpoint.weights import Layer, Weights
from maskscore.engine import draft
from maskscore.engine.batching import Batcher, Budget, plan_of_sequences
from maskscore.engine.devices.host import Device
from maskscore.engine.encoder import Encoder
from maskscore.engine.methods.sparse import Sparse
from maskscore.engine.selfcheck import probe_layouts, sparse_probe
from maskscore.ops import cuda
from maskscore.ops.arithmetic import FP16, SPLIT_FP16
from maskscore.ops.batch import Batch, flatten, measure
from maskscore.ops.weights import Embeddings, Linear, Norm
from tests.support.batches import random_layout

SHARED_BYTES = {80: 166912, 89: 101376, 90: 232448, 100: 232448, 120: 101376}
SHAPES = {
    "bert-base": (768, 12, 30522),
    "xlm-roberta-large": (1024, 16, 250002),
    "modernbert-base": (768, 12, 30522),  # with BERT's vocabulary, whose head is compiled already
    "esm2-8m": (320, 20, 33),
}
META = torch.device("meta")


def pretend(architecture, loaded):
    def load_binary(name, cubin, shared, device):
        loaded.append((name, cubin, shared))
        return 1, 1, 0, 0, 1024

    def launch(*arguments):
        assert all(a.device == META for a in arguments if torch.is_tensor(a))

    driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            launcher_cls=lambda source, metadata: launch,
            utils=SimpleNamespace(
                get_device_properties=lambda device: {"max_shared_mem": SHARED_BYTES[architecture]},
                load_binary=load_binary,
            ),
        )
    )
    cuda.kernels = lambda: SimpleNamespace(embed=lambda **a: None, expand=lambda **a: None)
    cuda.current_stream = lambda device: 0


def empty_weights(model, width, heads, vocabulary):
    def linear(outputs=width, inputs=width):
        return Linear(torch.empty(outputs, inputs), torch.empty(outputs))

    norm, decoder = Norm(torch.empty(width), torch.empty(width), 1e-5), linear(vocabulary)
    layer = Layer(*[linear()] * 4, norm, linear(4 * width), linear(width, 4 * width), norm)
    tables = Embeddings(decoder.weight, torch.empty(512, width), norm)
    weights = Weights(heads, "gelu", "gelu", tables, [layer] * 3, linear(), norm, decoder)
    if model in ("bert-base", "xlm-roberta-large"):
        return weights
    layer, tables = (
        replace(layer, frequencies=torch.ones(width // heads // 2)),
        replace(tables, positions=None),
    )
    weights = replace(weights, embeddings=tables, is_pre_norm=True, rotary_positions=512)
    if model == "esm2-8m":
        return replace(weights, layers=[layer] * 3, first_norm=norm, dropped_id=32)
    layer = replace(layer, up=linear(2304), down=linear(width, 1152))
    return replace(weights, layers=[layer, replace(layer, sliding_window=64), layer], is_gated=True)


def forward(encoder, layout):
    shape = measure(layout)
    batch = Batch.over(torch.from_numpy(flatten(layout, shape)).to(META), layout, shape)
    for keep_logits in (False, True):
        encoder.predict(encoder.encode(batch), batch.device.read_rows, keep_logits)


def forward_sparse(encoder, plan):
    """A meta tensor has no values, so this also fails if the host waits for any."""
    device, budget = Device(torch.device("cpu")), Budget(1 << 16, 1 << 13)
    device.upload = lambda values: torch.from_numpy(values).to(META)
    for rows in (draft.ROWS, draft.ROWS_IF_HARD):
        method = Sparse(encoder, device, budget, rows)
        list(method.encode(plan, slice(0, plan.copies), Batcher(budget)))


def describe(name, cubin, shared):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", file.name]
        dump = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", dump).groups())
    products = sorted(set(re.findall(r"\b(\w+MMA)\b", dump)))
    return dict(kernel=name, registers=registers, stack=stack, shared=shared, products=products)


def main(architecture):
    loaded, reports = [], []
    pretend(architecture, loaded)
    # Each takes some seconds, so the last two are built for the H100 alone.
    for model, sizes in list(SHAPES.items())[: None if architecture == 90 else 2]:
        # Split fp16 has the kernels of fp32, and one more.
        for arithmetic in (FP16, SPLIT_FP16):
            encoder = Encoder(empty_weights(model, *sizes), cuda.CudaOps(META, arithmetic))
            for layout in probe_layouts(sizes[-1], 512):
                forward(encoder, layout)
            drafts = arithmetic == FP16 and model in ("bert-base", "esm2-8m")
            if drafts:
                forward_sparse(encoder, sparse_probe(sizes[-1], 512))
            probed = len(loaded)
            if drafts:
                lengths, starts = np.array([48, 128, 333, 512]), np.arange(4)
                ids, hidden = np.zeros(lengths.sum(), int), (starts, 2 * starts + 1)
                forward_sparse(encoder, plan_of_sequences(ids, lengths, hidden, hidden))
            for lengths in ([3], [16] * 16, [17, 32], [33] * 700, [512] * 128):
                forward(encoder, random_layout(lengths, sizes[-1]))
            for index, binary in enumerate(loaded):
                where = dict(
                    model=model, dtype=str(arithmetic.dtype), checked_at_load=index < probed
                )
                reports.append(describe(*binary) | where)
            loaded.clear()
    print(json.dumps(reports))


if __name__ == "__main__":
    main(int(sys.argv[1]))
