"""Candidates for the local judge of `echoes`, on a set that a language model wrote and labelled.

Each segment has a continuation that retells its event, one that shares its words but not its
event, and two that belong to other segments. All lie inside unrelated text, as in a real run.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from maskscore.studies.echoing.local import LocalJudge
from maskscore.studies.echoing.questions import Judgement

CANDIDATES = (
    "cross-encoder/nli-deberta-v3-small",
    "facebook/bart-large-mnli",
    "google/flan-t5-base",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
)
LINES = Path(__file__).with_name("echo_judgements.jsonl").read_text().splitlines()
ITEMS = [json.loads(line) for line in LINES]


def questions():
    for index, item in enumerate(ITEMS):
        before, after, one, other = (ITEMS[index - step] for step in (3, 7, 1, 11))
        for text in (item["echo"], item["near_miss"], one["echo"], other["echo"]):
            yield Judgement(item["segment"], f"{before['near_miss']} {text} {after['near_miss']}")


@pytest.mark.parametrize("name", CANDIDATES)
def test_judge(benchmark, device, name):
    judge, asked = LocalJudge(name, device), list(questions())
    judge.chance(asked[0])
    chances = np.reshape(benchmark.pedantic(lambda: list(map(judge.chance, asked))), (-1, 4))
    said = chances > 0.5
    benchmark.extra_info |= {
        "judgements": chances.size,
        "unreadable": int(np.isnan(chances).sum()),
        "echoes_found": int(said[:, 0].sum()),
        "near_misses_taken": int(said[:, 1].sum()),
        "unrelated_taken": int(said[:, 2:].sum()),
        "auc": float((chances[:, 0, None] > chances[:, 1:].ravel()).mean()),
        "chances": np.nan_to_num(chances, nan=-1).round(3).tolist(),
    }
    assert not ((chances < 0) | (chances > 1)).any()
