"""Local judges of `echoes`, on two sets that a language model wrote and labelled.

Judges and bars are chosen on one set, and the other is their test. Each segment has a continuation
that retells its event, one that shares its words but not its event, one from the same story that
does not reach the event, and one of another segment. All lie inside unrelated text.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from maskscore import studies
from maskscore.studies.echoing.lenient_judge import judge_named
from maskscore.studies.echoing.questions import Judgement

JUDGES = (None, "lenient")
LINES = Path(__file__).with_name("echo_judgements.jsonl").read_text().splitlines()
ITEMS = [json.loads(line) for line in LINES]


def questions(part):
    items = [item for item in ITEMS if item["set"] == part]
    for index, item in enumerate(items):
        before, after, other = (items[index - step] for step in (3, 7, 1))
        for text in (item["echo"], item["near_miss"], item["same_story"], other["echo"]):
            yield Judgement(item["segment"], f"{before['near_miss']} {text} {after['near_miss']}")


@pytest.mark.parametrize("part", ["test", "choice"])
@pytest.mark.parametrize("name", JUDGES)
def test_judge(benchmark, device, name, part):
    judge = judge_named(name, device)
    asked = list(questions(part))
    judge.chance(asked[0])
    chances = np.reshape(benchmark.pedantic(lambda: list(map(judge.chance, asked))), (-1, 4))
    benchmark.extra_info |= {
        "segments": len(chances),
        "echoes": (chances > judge.least).sum(0).tolist(),
        "chances": [" ".join(f"{chance:.2g}" for chance in row) for row in chances],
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


@pytest.mark.parametrize("name", JUDGES)
def test_planted_segments(benchmark, device, tmp_path, name):
    """On the default writer."""
    stories = {kind: [{"text": f"{OPENING} {t}"} for t in own] for kind, own in PLANTED.items()}
    options = {"prompt": PROMPT, "segment_words": 15, "device": device, "judge": name}
    found = benchmark.pedantic(studies.echoes, [stories, tmp_path], options)
    planted = [row for row in found.table("segments").to_pylist() if row["segment"] == 2]
    assert [row["text"] for row in planted] == PLANTED["obvious"] + PLANTED["bizarre"]
    benchmark.extra_info["planted"] = [
        {"text": row["text"], "score": row["score"], "echoes": len(row["echoes"])}
        for row in planted
    ]
    obvious, bizarre = found.table("groups")["score"].to_pylist()
    assert obvious < bizarre
