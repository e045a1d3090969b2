"""Memory and launch time, each in a new process."""

import json
import subprocess
import sys

import numpy as np
import pytest

from bench.reference import check_sample
from maskscore.benchmark.texts import cut
from maskscore.promises import PROMISES, WHOLE_COPIES

MEASURE_MEMORY = r"""
import json, re, sys
from pathlib import Path
import maskscore.model

def resident(field):
    return 1024 * int(re.search(field + r":\s*(\d+)", Path("/proc/self/status").read_text())[1])

source, precision, text = sys.argv[1:]
before = resident("VmRSS")
model = maskscore.load(source, device="cpu", precision=precision)
loaded = resident("VmRSS")
Path("/proc/self/clear_refs").write_text("5")  # resets the peak
logprobs = model.score(text).logprobs.tolist()
print(json.dumps([loaded - before, resident("VmHWM") - loaded, logprobs]))
"""


def run(*arguments):
    return json.loads(subprocess.check_output([sys.executable, *arguments]))


@pytest.mark.parametrize(
    ("name", "length", "precision"),
    [
        *(
            (*case, p)
            for case in (("bert-base", 202), ("xlm-roberta-base", 512))
            for p in WHOLE_COPIES
        ),
        ("bert-base", 512, "draft"),
    ],
)
def test_memory(benchmark, checkpoints, device, prose, name, length, precision):
    if (device.type, sys.platform) != ("cpu", "linux"):
        pytest.skip("reads Linux's counts of host memory")
    checkpoint, benchmark.group = checkpoints(name), "memory"
    texts = cut(checkpoint.tokenizer, prose, length, 1)
    arguments = ["-c", MEASURE_MEMORY, checkpoint.source, precision, *texts]
    loaded, added, logprobs = benchmark.pedantic(run, arguments)
    benchmark.extra_info |= {"loaded_bytes": loaded, "added_bytes": added}
    chosen = np.arange(0, len(logprobs), length // 16)
    errors = np.array(logprobs)[chosen] - checkpoint.expected(texts, chosen)
    check_sample(benchmark, errors, precision)


@pytest.mark.parametrize("precision", WHOLE_COPIES)
@pytest.mark.parametrize("name", ["bert-base", "roberta-base", "xlm-roberta-base"])
def test_launch(benchmark, checkpoints, device, name, precision):
    checkpoint, benchmark.group = checkpoints(name), "launch"
    text = "The keys to the cabinet are on the table."
    arguments = ["-m", "maskscore", "score", "--text", text, "--model", checkpoint.source]
    arguments += ["--precision", precision, "--device", str(device)]
    found = benchmark.pedantic(run, arguments, rounds=3, warmup_rounds=1)
    expected = checkpoint.expected([text], np.arange(found["n_tokens"]))
    assert abs(found["pll"] - expected.sum()) <= PROMISES[precision].mean * len(expected)
