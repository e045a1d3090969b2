"""Candidates for the local judge of `echoes`, on a set that a language model wrote and labelled.

Each segment has a continuation that retells its event, one that shares its words but not its
event, and two that belong to other segments. All lie inside unrelated text, as in a real run.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from maskscore import studies
from maskscore.studies.echoing.local import LocalJudge
from maskscore.studies.echoing.questions import Judgement

CANDIDATES = (
    "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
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
    benchmark.extra_info |= {
        "auc": float((chances[:, 0, None] > chances[:, 1:].ravel()).mean()),
        "chances": np.nan_to_num(chances, nan=-1).round(3).tolist(),
    }
    assert not ((chances < 0) | (chances > 1)).any()


PROMPT = "A hungry boy bakes a cake with his mother."
OPENING = "Tom was hungry. He and his mother mixed flour, eggs and sugar in a big bowl."
PLANTED = {
    "obvious": [
        "Before long there was a cake baking in the oven.",
        "In the end the cake was ready, and it was eaten.",
        "They put the cake in the oven and waited for it to bake.",
    ],
    "bizarre": [
        "A walrus in a top hat arrested the oven for smuggling violins.",
        "The kitchen floated off to Saturn, where it was elected pope.",
    ],
}


def test_planted_segments(benchmark, device, tmp_path):
    """On the default writer and judge."""
    stories = {name: [{"text": f"{OPENING} {t}"} for t in own] for name, own in PLANTED.items()}
    options = {"prompt": PROMPT, "segment_words": 15, "device": device}
    found = benchmark.pedantic(studies.echoes, [stories, tmp_path], options)
    planted = [row for row in found.table("segments").to_pylist() if row["segment"] == 2]
    assert [row["text"] for row in planted] == PLANTED["obvious"] + PLANTED["bizarre"]
    benchmark.extra_info["planted"] = [
        {"text": row["text"], "score": row["score"], "echoes": len(row["echoes"])}
        for row in planted
    ]
    obvious, bizarre = found.table("groups")["score"].to_pylist()
    assert obvious < bizarre
