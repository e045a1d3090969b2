"""Tiny models whose weights are the same on every machine and with every version of torch."""

import zlib

import torch

from tests.support import tiny


def make(family="bert", **options):
    tokenizer = tiny.make_tokenizer(family)
    module = tiny.make_model(family, tokenizer, **{"layers": 1, "width": 8, "inner": 12} | options)
    with torch.no_grad():
        for name, weight in module.named_parameters():
            steps = torch.arange(weight.numel()) + zlib.crc32(name.encode()) % 1000
            weight.copy_((steps**2 * 31 % 251 - 125).view_as(weight) / 256)
    return module, tokenizer
