"""Each op on one batch of copies, with the inputs and outputs that it has in transformers."""

from contextlib import ExitStack
from functools import lru_cache
from unittest.mock import patch

import pytest
import torch

from maskscore.benchmark.machine import peak_teraflops
from maskscore.benchmark.texts import cut
from maskscore.engine.batching import Batcher
from maskscore.engine.encoder import Encoder
from maskscore.engine.inputs import check_texts
from maskscore.engine.plan import make_plan
from maskscore.engine.tokens import from_texts
from maskscore.promises import WHOLE_COPIES

LAYER = "bert.encoder.layer.5"
HEAD_READS = 256
# Error as a share of the output's length: 100 roundings of fp32, 4 of fp16 and 4 of bf16.
TOLERANCE = {"exact": 100 * 2**-24, "standard": 4 * 2**-11, "fast": 4 * 2**-8}


@torch.no_grad()
def activations(model, ids):
    """The first input and the output of each module that an op is compared with, as rows."""
    parts = ("attention.self.query", "attention.self.key", "attention.self.value")
    parts += ("attention.output.dense", "output")
    names = {part.rpartition(".")[2]: f"{LAYER}.{part}" for part in parts}
    names |= {"embeddings": "bert.embeddings", "transform": "cls.predictions.transform"}
    seen = {}
    with ExitStack() as hooks:
        for short, name in names.items():

            def keep(module, inputs, output, short=short):
                seen[short] = output.flatten(0, 1)
                seen[f"before {short}"] = inputs[0].flatten(0, 1) if inputs else None

            hooks.enter_context(model.get_submodule(name).register_forward_hook(keep))
        model.cls.predictions.transform(model.bert(ids).last_hidden_state)
    seen["logits"] = model.cls.predictions.decoder(seen["transform"][:HEAD_READS])
    return seen


@lru_cache(1)
def first_batch(checkpoint, prose, precision, length):
    method, tokenizer = checkpoint.load(precision)._engine.ladder.usual, checkpoint.tokenizer
    texts = cut(tokenizer, prose, length, method.budget.rows // (length * (length - 2)) + 1)
    plan = make_plan(from_texts(list(check_texts(texts)), tokenizer), tokenizer, "token", length)
    batcher = Batcher(method.budget._replace(rows=min(method.budget.rows, 8192)))
    with method.device.turn(), patch.object(Encoder, "encode", lambda self, batch: batch):
        copies, batch = next(method.encode(plan, slice(0, plan.copies), batcher))
    ids = torch.tensor(plan.ids.reshape(-1, length)[plan.copy_windows[copies]])
    ids[range(len(ids)), plan.hide_starts[copies]] = plan.mask_id
    return method, batch, activations(checkpoint.hf_model, ids), peak_teraflops(method, 0.3)


def calls(method, batch, seen):
    """For each op: how to call it, its result in transformers, and its count of operations."""
    encoder, ops, rows = method.network, method.network.ops, batch.shape.rows
    layer, width = encoder.layers[int(LAYER[-1])], seen["query"].shape[1]
    scaled = seen["query"] * (width // encoder.heads) ** -0.5
    x, context = ops.place(seen["before query"]), ops.place(seen["before dense"])
    qkv = ops.place(torch.cat([scaled, seen["key"], seen["value"]], 1))
    reads, targets = ops.place(seen["transform"][:HEAD_READS]), seen["logits"].argmin(1)
    on_device = targets.int().to(ops.device)
    return {
        "embed and expand": (
            lambda: ops.expand(batch, ops.embed(batch, encoder.embeddings)),
            *(seen["embeddings"], 0),
        ),
        "project": (
            lambda: ops.project(batch, x, layer.project)[:, -width:],
            *(seen["value"], 6 * rows * width**2),
        ),
        "attend": (
            lambda: ops.attend(batch, qkv, encoder.layers[0].attention),
            *(seen["before dense"], 4 * rows * width * batch.shape.longest),
        ),
        "finish_layer": (
            lambda: ops.finish_layer(batch, context, x, layer.tail),
            *(seen["output"], 18 * rows * width**2),
        ),
        "head": (
            lambda: encoder.predict(reads, on_device, False).logprobs,
            seen["logits"].log_softmax(1)[range(HEAD_READS), targets],
            2 * width * seen["logits"].numel(),
        ),
    }


@pytest.mark.parametrize("op", ["embed and expand", "project", "attend", "finish_layer", "head"])
@pytest.mark.parametrize("length", [16, 128, 512])
@pytest.mark.parametrize("precision", WHOLE_COPIES)
def test_op(benchmark, checkpoints, prose, device, precision, length, op):
    method, batch, seen, peak = first_batch(checkpoints("bert-base"), prose, precision, length)
    benchmark.group = f"ops, {precision}, length {length}"
    with method.device.turn():
        call, expected, operations = calls(method, batch, seen)[op]

        def finished():
            out = call()
            getattr(torch, device.type).synchronize()
            return out

        actual = benchmark.pedantic(finished, rounds=30, warmup_rounds=3).float().cpu()
    error = ((actual - expected).norm() / expected.norm()).item()
    benchmark.extra_info |= {"rows": len(actual), "operations": operations, "error": error}
    benchmark.extra_info["peak_teraflops"] = peak
    assert error <= TOLERANCE[precision]
