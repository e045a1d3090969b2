"""A corpus run beside `model.score`, its speed with the model taken out, and its memory."""

import json
import subprocess
import sys
from itertools import count, cycle, islice

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import maskscore
from bench import corpora
from bench.reference import check_sample, joined
from maskscore.benchmark.shapes import ModelShape, write_checkpoint
from maskscore.benchmark.texts import cut
from maskscore.engine.batching import Budget
from maskscore.engine.devices.cuda import CudaDevice
from maskscore.ops.interface import HeadResult


def write_lines(path, texts):
    path.write_text("".join(f"{text}\n" for text in texts), "utf-8")
    return path


@pytest.mark.parametrize("interface", ["model.score", "score_corpus"])
@pytest.mark.parametrize("name", ["bert-base", "bert-mini"])
def test_beside_score(benchmark, checkpoints, prose, tmp_path, name, interface):
    checkpoint, benchmark.group = checkpoints(name), "beside"
    model, outputs = checkpoint.load("standard"), (tmp_path / str(n) for n in count())
    texts = corpora.sentences(prose)[: 40 if name == "bert-base" else 100]
    path = write_lines(tmp_path / "corpus.txt", texts)
    model.score(texts[:3])
    if interface == "model.score":
        logprobs = joined(benchmark.pedantic(model.score, [texts], rounds=3))
    else:
        benchmark.pedantic(
            lambda: maskscore.score_corpus(model, path, next(outputs), tokens=True), rounds=3
        )
        logprobs = np.concatenate(pq.read_table(tmp_path / "0")["logprobs"].to_numpy())
    benchmark.extra_info["tokens"] = len(logprobs)
    chosen = np.random.default_rng(0).permutation(len(logprobs))[:100]
    check_sample(benchmark, logprobs[chosen] - checkpoint.expected(texts, chosen), "standard")


@pytest.mark.parametrize("interface", ["model.score", "score_corpus"])
def test_draft_beside_score(benchmark, checkpoints, prose, tmp_path, interface):
    checkpoint, benchmark.group = checkpoints("bert-base"), "beside"
    model, outputs = checkpoint.load("draft"), (tmp_path / str(n) for n in count())
    texts = cut(checkpoint.tokenizer, prose, 128, 12)
    path = write_lines(tmp_path / "corpus.txt", texts)
    expected = model.score(texts).pll.sum()
    runs = {
        "model.score": lambda: model.score(texts).pll.sum(),
        "score_corpus": lambda: maskscore.score_corpus(model, path, next(outputs), tokens=True).pll,
    }
    assert benchmark.pedantic(runs[interface], rounds=3) == pytest.approx(expected, rel=1e-3)
    benchmark.extra_info |= {"tokens": 126 * len(texts), "name": "bert-base at `draft`"}


@pytest.mark.parametrize(
    ("work", "options"),
    [
        ("a sentence to a line", {}),
        ("`--split sentence`", {"split": "sentence"}),
        ("`--split passage`", {"split": "passage"}),
        ("`--tokens`", {"tokens": True}),
        ("`--by token`", {"by": "token"}),
        ("`--by word`", {"by": "word"}),
    ],
)
def test_without_the_model(benchmark, checkpoints, prose, tmp_path, monkeypatch, work, options):
    """All that the host does for a GPU but launch its kernels. Only the count can be checked."""
    checkpoint, benchmark.group = checkpoints("bert-base"), "without"
    model, outputs = checkpoint.load("standard"), (tmp_path / str(n) for n in count())
    method = model._engine.ladder.usual

    def predict(reads, targets, keep_logits):
        return HeadResult(*[torch.zeros(len(reads))] * 5, None)

    monkeypatch.setattr(method.network, "encode", lambda batch: batch.device.read_rows)
    monkeypatch.setattr(method.network, "predict", predict)
    monkeypatch.setattr(method.device, "chunk_size", CudaDevice.chunk_size)
    monkeypatch.setattr(method, "budget", Budget(rows=1 << 16, reads=1 << 13))
    texts = list(islice(cycle(corpora.sentences(prose)), 30_000))
    path = write_lines(tmp_path / "corpus.txt", texts)
    result = benchmark.pedantic(
        lambda: maskscore.score_corpus(model, path, next(outputs), **options), rounds=3
    )
    benchmark.extra_info["tokens"] = result.tokens
    assert result.tokens == sum(map(len, checkpoint.tokenizer.encode(texts)))


@pytest.mark.parametrize("work", ["10,000 texts", "100,000 texts", "1,000,000 texts", "one novel"])
def test_memory(benchmark, prose, tmp_path, work):
    write_checkpoint(ModelShape(1, 16, 1, 16, 1000), tmp_path)
    texts = (
        [prose]
        if work == "one novel"
        else (f"Room {n}." for n in range(int(work[:-6].replace(",", ""))))
    )
    code = "from maskscore.cli import main; from maskscore.benchmark.machine import *\n"
    code += "try: main()\nfinally: print(peak_memory(torch.device('cpu')))"
    command = [sys.executable, "-c", code, "score", write_lines(tmp_path / "corpus.txt", texts)]
    command += ["-m", tmp_path, "--window", "64", "--device", "cpu", "-o", tmp_path / "out"]
    benchmark.group = "memory"
    benchmark.extra_info["peak_bytes"] = json.loads(
        benchmark.pedantic(subprocess.check_output, [command])
    )
    assert not maskscore.corpus_status(tmp_path / "out").missing
