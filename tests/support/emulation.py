"""Runs the whole GPU back end on CPU tensors.

Triton kernels run in the interpreter, and CUDA kernels on threads. tests/support/fake_cuda.py
stands in for streams and graphs.
"""

import ctypes
import subprocess
from contextlib import nullcontext
from ctypes import c_bool, c_float, c_int, c_int64, c_void_p
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from maskscore.engine import backend, precision
from maskscore.engine.devices.cuda import CudaDevice
from maskscore.engine.methods import graphed
from maskscore.ops import cuda
from tests.support import fake_cuda

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parents[1]


def compile_cpp(source, target, *flags):
    includes = [f"-I{ROOT / 'csrc'}", f"-I{SUPPORT}"]
    command = ["g++", "-std=c++20", "-g", "-pthread", *includes, source, "-o", target, *flags]
    subprocess.run(command, check=True)
    return target


def capturable(kernel):
    def launch(*arguments, **keywords):
        if graph := fake_cuda.current_stream().capturing:
            graph.launches.append(partial(launch, *arguments, **keywords))
            return None
        # Padding rows hold whatever was in memory.
        with _disable_current_modes(), np.errstate(all="ignore"):
            return kernel(*arguments, **keywords)

    return launch


def pointers(names):
    return dict.fromkeys(names.split(), c_void_p)


SIGNATURES = {
    "embed": pointers("ids positions word_table position_table gain shift")
    | dict(epsilon=c_float, out=c_void_p, rows=c_int64, width=c_int, half=c_bool, stream=c_void_p),
    "expand": pointers("sources copies row_starts out")
    | dict(copy_count=c_int64, longest=c_int, row_bytes=c_int, stream=c_void_p),
    "choose": pointers("chains stream"),
    "draw": pointers("chains logits normalizers stream"),
    "update": pointers("chains stream"),
}


def build_cuda_kernels(folder):
    path = compile_cpp(SUPPORT / "cuda_library.cpp", folder / "cuda.so", "-O2", "-shared", "-fPIC")
    library = ctypes.CDLL(str(path))

    def bound(name, parameters):
        kernel = ctypes.CFUNCTYPE(None, *parameters.values())(c_void_p.in_dll(library, name).value)

        def call(*arguments, **keywords):
            arguments += tuple(keywords.pop(key) for key in list(parameters)[len(arguments) :])
            assert not keywords
            kernel(*(getattr(each, "address", each) for each in arguments))

        return capturable(call)

    return SimpleNamespace(**{name: bound(name, each) for name, each in SIGNATURES.items()})


def emulate(patch, cuda_kernels):
    """From now on, device "cpu" runs the CUDA back end. Returns the state of the fake GPU."""
    from triton.runtime.interpreter import GridExecutor

    from tests.support import interpreter

    interpreter.repair(patch)
    patch.setattr(GridExecutor, "__call__", capturable(GridExecutor.__call__))
    patch.setattr(cuda, "kernels", lambda: cuda_kernels)
    # The interpreter takes milliseconds for each row.
    patch.setattr(CudaDevice, "probe_texts", 1)
    patch.setattr(precision, "_PROBE_TOKENS", 4)
    patch.setattr(
        graphed, "_SMALLEST", graphed._SMALLEST._replace(sources=32, copies=8, rows=64, reads=8)
    )
    patch.setitem(backend.DEVICES, "cpu", cache(CudaDevice))

    mm = torch.mm

    def mm_with_wide_sums(a, b, out_dtype=None):  # torch has `out_dtype` only on a GPU
        return mm(a.to(out_dtype), b.to(out_dtype)) if out_dtype else mm(a, b)

    patch.setattr(torch, "mm", mm_with_wide_sums)
    patch.setattr(torch.cuda, "device", nullcontext)
    card = SimpleNamespace(total_memory=1 << 33)
    patch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    return fake_cuda.install(patch)
