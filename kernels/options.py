"""Compiler options that every launch shares."""


def options(warps: int, stages: int = 1) -> dict[str, int]:
    # Triton's default for fusing multiplies with adds is due to change.
    return {"num_warps": warps, "num_stages": stages, "enable_fp_fusion": True}
