"""Runs the whole GPU back end on CPU tensors.

Triton kernels run in the interpreter, CUDA kernels on threads, and a graph is a recording of every
launch, with its host-side arguments frozen as on a GPU.
"""

import ctypes
import subprocess
from contextlib import nullcontext
from ctypes import c_bool, c_float, c_int, c_int64, c_void_p
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from maskscore.engine import backend
from maskscore.engine.cuda_runner import CudaRunner
from maskscore.ops import cuda

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parents[1]
WAITS_FOR_THE_DEVICE = ("item", "_local_scalar_dense", "is_nonzero", "nonzero", "equal")


def compile_cpp(source, target, *flags):
    includes = [f"-I{ROOT / 'csrc'}", f"-I{SUPPORT}"]
    command = ["g++", "-std=c++20", "-g", "-pthread", *includes, source, "-o", target, *flags]
    subprocess.run(command, check=True)
    return target


class Graph(TorchDispatchMode):
    capturing = None
    replays = 0

    def capture_begin(self, pool, capture_error_mode):
        self.launches, Graph.capturing = [], self
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        Graph.capturing = None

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

    def replay(self):
        Graph.replays += 1
        for launch in self.launches:
            launch()

    def pool(self):
        return None


class Stream:
    cuda_stream = 0

    def __init__(self, device):
        pass

    def synchronize(self):
        pass

    def record_event(self):
        return self


def capturable(kernel):
    def launch(*arguments, **keywords):
        if Graph.capturing:
            Graph.capturing.launches.append(partial(launch, *arguments, **keywords))
        # Padding rows hold whatever was in memory.
        with _disable_current_modes(), np.errstate(all="ignore"):
            return kernel(*arguments, **keywords)

    return launch


def build_cuda_kernels(folder):
    path = compile_cpp(SUPPORT / "cuda_library.cpp", folder / "cuda.so", "-O2", "-shared", "-fPIC")
    library = ctypes.CDLL(str(path))
    signatures = {
        "embed": (*[c_void_p] * 6, c_float, c_void_p, c_int64, c_int, c_bool, c_void_p),
        "expand": (*[c_void_p] * 4, c_int64, c_int, c_int, c_void_p),
        **{"choose": [c_void_p] * 2, "draw": [c_void_p] * 4, "update": [c_void_p] * 2},
    }
    return SimpleNamespace(
        **{
            name: capturable(ctypes.CFUNCTYPE(None, *types)(c_void_p.in_dll(library, name).value))
            for name, types in signatures.items()
        }
    )


def emulate(patch, cuda_kernels):
    """From now on, device "cpu" runs the CUDA back end."""
    from triton.runtime.interpreter import GridExecutor

    from tests.support import interpreter

    interpreter.repair(patch)
    patch.setattr(GridExecutor, "__call__", capturable(GridExecutor.__call__))
    patch.setattr(cuda, "kernels", lambda: cuda_kernels)
    patch.setattr(CudaRunner, "probe_texts", 1)
    patch.setitem(backend.RUNNERS, "cpu", CudaRunner)

    stand_ins = {
        "Stream": Stream,
        "current_stream": Stream,
        "stream": nullcontext,
        "device": nullcontext,
        "CUDAGraph": Graph,
        "get_device_properties": lambda device: SimpleNamespace(total_memory=1 << 33),
    }
    for name, stand_in in stand_ins.items():
        patch.setattr(torch.cuda, name, stand_in)
    patch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
