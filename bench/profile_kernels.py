"""Where the time of `standard` goes, by torch's profiler, on bert-base with seeded weights.

python -m bench.profile_kernels cuda
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import maskscore
from maskscore.benchmark.shapes import SHAPES, write_checkpoint
from maskscore.benchmark.texts import PROSE, Job


def main(device: str) -> None:
    with TemporaryDirectory() as folder:
        write_checkpoint(SHAPES["bert-base"], Path(folder))
        model = maskscore.load(folder, device=device)
    rows = 1 << (20 if device == "cuda" else 12)
    for length in (16, 512, 128):
        job = Job.of(model._tokenizer, PROSE, length, rows // length)
        model.score(job.texts, masking="token", spans=job.spans)
        with torch.profiler.profile() as profile:
            model.score(job.texts, masking="token", spans=job.spans)
        order = "self_device_time_total" if device == "cuda" else "self_cpu_time_total"
        print(f"Length {length}\n{profile.key_averages().table(sort_by=order, row_limit=14)}")


if __name__ == "__main__":
    main(sys.argv[1])
