"""Streams and graphs on the CPU, which fail where torch's would on a GPU.

A graph is a recording of every launch, with its host-side arguments frozen.
"""

import gc
import threading
import weakref
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

WAITS_FOR_THE_DEVICE = ("item", "_local_scalar_dense", "is_nonzero", "nonzero", "equal")
_thread = threading.local()


class Stream:
    cuda_stream = 0

    def __init__(self, device=None):
        self.device, self.capturing, self.has_used_pinned_memory = device, None, False
        self.workspace = 0  # cuBLAS's, which a graph keeps the address of

    def synchronize(self):
        assert not self.capturing

    def record_event(self):
        assert not self.capturing, "an event on a stream that is capturing"
        return Event()


class Event:
    def synchronize(self):
        pass


def current_stream(device=None):
    return vars(_thread).setdefault("stream", Stream())


@contextmanager
def on_stream(stream):
    earlier, _thread.stream = current_stream(), stream
    try:
        yield
    finally:
        _thread.stream = earlier


class Pool:
    def __init__(self):
        self.graphs = 0


class Gpu:
    """What outlives a graph."""

    def __init__(self):
        self.pools = []

    def empty_cache(self):
        self.pools = [pool for pool in self.pools if pool.graphs]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches = []

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        assert op.overloadpacket.__name__ not in WAITS_FOR_THE_DEVICE, f"{op} inside a graph"
        outputs = op(*arguments, **keywords or {})

        def again():
            fresh = tree_leaves(op(*arguments, **keywords or {}))
            for old, new in zip(tree_leaves(outputs), fresh, strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)

        self.launches.append(again)
        return outputs


def _die(stream, pool):
    stream.workspace += 1
    pool.graphs -= 1


class Graph:
    gpu = None

    def reset(self):
        """Replaced once there is a capture."""

    def capture_begin(self, pool, capture_error_mode):
        gpu, stream = self.gpu, current_stream()
        assert not gc.isenabled(), "a collection could free another graph during the capture"
        assert not stream.has_used_pinned_memory, "freeing it would record an event in the capture"
        assert all(each.graphs for each in gpu.pools), "a dead pool still holds its memory"
        if pool is None:
            gpu.pools.append(pool := Pool())
        assert pool in gpu.pools, "a dead pool cannot be used again"
        pool.graphs += 1
        self._stream, self._pool, self._workspace = stream, pool, stream.workspace
        self.reset = weakref.finalize(self, _die, stream, pool)
        self._recorder = stream.capturing = Recorder().__enter__()

    def capture_end(self):
        self._recorder.__exit__(None, None, None)
        self._stream.capturing = None

    def replay(self):
        assert self._workspace == self._stream.workspace, "a dead graph has freed the workspace"
        for launch in self._recorder.launches:
            launch()

    def pool(self):
        return self._pool


def install(patch):
    gpu, to = Gpu(), torch.Tensor.to

    def transfer(tensor, *arguments, non_blocking=False, **keywords):
        current_stream().has_used_pinned_memory |= non_blocking
        return to(tensor, *arguments, **keywords)

    stand_ins = {
        "Stream": Stream,
        "current_stream": current_stream,
        "stream": on_stream,
        "is_current_stream_capturing": lambda: bool(current_stream().capturing),
        "CUDAGraph": type("Graph", (Graph,), {"gpu": gpu}),
        "empty_cache": gpu.empty_cache,
    }
    for name, stand_in in stand_ins.items():
        patch.setattr(torch.cuda, name, stand_in)
    patch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    patch.setattr(torch.Tensor, "to", transfer)
    return gpu
