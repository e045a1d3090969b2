"""Compiler options that every launch shares."""

import torch


def options(dtype: torch.dtype, warps: int, stages: int = 1) -> dict[str, int | None]:
    return {
        "num_warps": warps,
        "num_stages": stages,
        "enable_fp_fusion": True,  # Triton's default is due to change
        # Left alone, ptxas spills fp32 tiles to fit more blocks on a multiprocessor.
        "maxnreg": 255 if dtype == torch.float32 else None,
    }
