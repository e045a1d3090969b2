"""What can be known of the GPU kernels from their compilers alone."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from maskscore.ops.native import extension
from tests.support.emulation import ROOT, compile_cpp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton and sanitizers need Linux")

WIDE_PRODUCT = {80: "HMMA", 89: "HMMA", 90: "HGMMA", 100: "UTCHMMA", 120: "HMMA"}
WITH_PRODUCTS = {"_attend", "_project_activate", "_summarize"}


@pytest.fixture(scope="module")
def reports():
    def report(architecture):
        command = [sys.executable, "-m", "tests.support.compile_only", str(architecture)]
        environment = os.environ | {"TRITON_INTERPRET": "0"}
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield {architecture: pool.submit(report, architecture) for architecture in WIDE_PRODUCT}


@pytest.mark.parametrize("architecture", WIDE_PRODUCT)
def test_triton_kernels_compile(reports, architecture):
    kernels = reports[architecture].result()
    assert {k["kernel"] for k in kernels} | (
        set() if architecture == 90 else {"_gate", "_rotate"}
    ) == {
        *WITH_PRODUCTS,
        "_add_norm",
        "_gate",
        "_rotate",
        "_split",
        "_target_logits",
        "_merge",
    }
    for kernel in kernels:
        assert kernel["stack"] == 0, f"spills: {kernel}"
        assert kernel["checked_at_load"], kernel
        # Tensor cores in fp32 would mean TF32.
        on_tensor_cores = kernel["kernel"] in WITH_PRODUCTS and kernel["dtype"] == "torch.float16"
        assert bool(kernel["products"]) == on_tensor_cores, kernel
    wide = {k["kernel"] for k in kernels if WIDE_PRODUCT[architecture] in k["products"]}
    assert wide == WITH_PRODUCTS


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
def test_cuda_kernels_build_without_spills(tmp_path):
    assert hasattr(extension(), "cuda")
    known = subprocess.check_output(["nvcc", "--list-gpu-code"], text=True).split()
    targets = [f"-gencode=arch=compute_{a},code=sm_{a}" for a in WIDE_PRODUCT if f"sm_{a}" in known]
    command = ["nvcc", "-std=c++17", "-Icsrc", "-Xptxas=-v", *targets, "-c", "csrc/cuda/launch.cu"]
    log = subprocess.check_output(
        [*command, "-o", tmp_path / "launch.o"], cwd=ROOT, stderr=subprocess.STDOUT, text=True
    )
    assert log.count(" 0 bytes spill stores") == log.count("spill stores") == 7 * len(targets)


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_cuda_logic_under_sanitizers(tmp_path, sanitizer):
    flags = ("-O1", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all")
    program = compile_cpp(Path(__file__).parent / "cuda_check.cpp", tmp_path / "check", *flags)
    # Older sanitizer runtimes crash under the address randomisation of newer kernels.
    assert subprocess.check_output(["setarch", "-R", program], text=True) == "agrees\n"
