"""Other ways to the same numbers, each as fast as a skilled user can make it.

Every peer gets ready-made batches of copies, and runs its head on the masked row only.
"""

import copy
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch._inductor.config
import transformers

# Without this, importing OpenVINO reports to its makers.
sys.modules["openvino_telemetry"] = None

BATCH_ROWS = {"cpu": (512, 1024, 2048, 4096), "cuda": (16384, 65536)}


class MaskedRow(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.body = model.base_model
        head = [part for part in model.children() if part is not self.body]
        if model.config.model_type == "distilbert":
            head = [
                model.vocab_transform,
                model.activation,
                model.vocab_layer_norm,
                model.vocab_projector,
            ]
        self.head = torch.nn.Sequential(*head)

    def forward(self, ids, positions, targets):
        hidden = self.body(input_ids=ids).last_hidden_state
        masked = hidden.gather(1, positions[:, None, None].expand(-1, 1, hidden.shape[2]))[:, 0]
        return self.head(masked).float().log_softmax(1).gather(1, targets[:, None])[:, 0]


@cache
def module(name):
    return MaskedRow(transformers.AutoModelForMaskedLM.from_pretrained(name)).eval()


def batches(copies, size):
    return [[part[i : i + size] for part in copies[:3]] for i in range(0, len(copies.ids), size)]


def example(length, size):
    zeros = torch.zeros(size, dtype=torch.int64)
    return torch.full((size, length), 5), zeros, zeros.clone()


def in_torch(name, device, length, *, dtype, compiled=False):
    model = copy.deepcopy(module(name)).to(device, dtype)
    if compiled:
        torch.compiler.reset()
        model = torch.compile(model, dynamic=False)

    def run(size, copies):
        # Freezing lets the compiler prepack the weights.
        with torch.no_grad(), torch._inductor.config.patch(freezing=True):
            on_device = copies._make(torch.from_numpy(part).to(device) for part in copies)
            return torch.cat([model(*batch) for batch in batches(on_device, size)]).cpu().numpy()

    for size in sizes(device, length)[1:3] if compiled else sizes(device, length):
        yield f"batch {size}", size, partial(run, size)


def in_onnx_runtime(name, device, length):
    runtime = pytest.importorskip("onnxruntime")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    names = ["ids", "positions", "targets"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        shapes = [{0: torch.export.Dim.DYNAMIC}] * 3
        torch.onnx.export(
            module(name), example(length, 2), path, input_names=names, dynamic_shapes=shapes
        )
        session = runtime.InferenceSession(path, options)

    def run(size, copies):
        feeds = (dict(zip(names, batch, strict=True)) for batch in batches(copies, size))
        return np.concatenate([session.run(None, feed)[0] for feed in feeds])

    for size in sizes(device, length):
        yield f"batch {size}", size, partial(run, size)


@cache
def openvino_model(name):
    import openvino

    with torch.no_grad():
        return openvino.convert_model(module(name), example_input=example(16, 2))


def in_openvino(name, device, length, *, dtype):
    """With static shapes, and both as one stream and as a stream for each core."""
    openvino = pytest.importorskip("openvino")
    threads = torch.get_num_threads()

    def run(queue, size, copies):
        results = {}
        queue.set_callback(
            lambda done, i: results.update({i: done.get_output_tensor().data.copy()})
        )
        for index, batch in enumerate(batches(copies, size)):
            queue.start_async(batch, index)
        queue.wait_all()
        return np.concatenate([results[index] for index in sorted(results)])

    for streams in {1, threads}:
        for size in dict.fromkeys(max(size // streams, 1) for size in sizes(device, length)):
            model = openvino_model(name).clone()
            model.reshape({0: [size, length], 1: [size], 2: [size]})
            settings = {
                "INFERENCE_PRECISION_HINT": dtype,
                "NUM_STREAMS": streams,
                "INFERENCE_NUM_THREADS": threads,
            }
            queue = openvino.AsyncInferQueue(
                openvino.Core().compile_model(model, "CPU", settings), streams
            )
            yield f"batch {size}, {streams} streams", size * streams, partial(run, queue, size)


def sizes(device, length):
    return [max(rows // length, 1) for rows in BATCH_ROWS[device]]


# Each peer's settings to try, and the promise that its results are held to.
PEERS = {
    "cpu": {
        "transformers fp32": (partial(in_torch, dtype=torch.float32), "exact"),
        "ONNX Runtime fp32": (in_onnx_runtime, "exact"),
        "OpenVINO fp32": (partial(in_openvino, dtype="f32"), "exact"),
        "transformers bf16": (partial(in_torch, dtype=torch.bfloat16), "fast"),
        "torch.compile bf16": (partial(in_torch, dtype=torch.bfloat16, compiled=True), "fast"),
        "OpenVINO bf16": (partial(in_openvino, dtype="bf16"), "fast"),
    },
    "cuda": {
        "transformers fp32": (partial(in_torch, dtype=torch.float32), "exact"),
        "transformers fp16": (partial(in_torch, dtype=torch.float16), "fast"),
        "torch.compile fp16": (partial(in_torch, dtype=torch.float16, compiled=True), "fast"),
    },
}


def fastest(settings, copies):
    """The label, the number of copies at once, and the function of the fastest setting."""
    best, best_time = None, np.inf
    for label, count, run in settings:
        times = []
        for _ in range(3):
            start = time.perf_counter()
            run(copies.head(count))
            times.append((time.perf_counter() - start) / count)
        if min(times) < best_time:
            best, best_time = (label, count, run), min(times)
    return best
