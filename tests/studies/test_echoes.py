import json
import math
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from maskscore import MaskscoreError, studies
from maskscore.studies.echoing.lenient_judge import judge_named
from maskscore.studies.echoing.questions import Judgement
from tests.studies.chat_server import KEY, STORY, scores
from tests.studies.conftest import write_records
from tests.studies.test_audit import Page

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize(
    ("shares", "options", "expected"),
    [
        ([0, 0, 0], {}, 13.8155),
        ([1, 1], {}, 0),
        ([0.5, 0.1], {}, (0.6931 + 0.9 * 2.3026) / 1.9),
        ([1, 0, 0], {}, 13.8155 * 1.71 / 2.71),
        ([0, 0, 1], {}, 13.8155 * 1.9 / 2.71),
        ([0, 0.25], {"decay": 1, "floor": 0.01}, math.log(400) / 2),
    ],
)
def test_worked_examples(shares, options, expected):
    assert studies.sui_generis(shares, **options) == pytest.approx(expected, abs=1e-4)


def test_a_run_says_its_cost_and_pays_once(server, run, tmp_path):
    planned = run(dry_run=True)
    assert (planned.generations, planned.judgements, server.seen) == (12, 24, [])
    server.fails = lambda count: count == 20
    with pytest.raises(MaskscoreError, match="saved") as stopped:
        run(concurrency=3)
    result = run(concurrency=3)
    assert len(server.seen) == 36 + 1 and server.busiest <= 3
    assert scores(result) == pytest.approx([0, 13.8155, 0], abs=1e-4)
    assert [len(each) for each in result.table("segments")["echoes"].to_pylist()] == [4, 0, 12]
    assert result.table("lexical")["phrase"].to_pylist() == ["old bakery", "tale"]
    assert (run(decay=0.5).judgements, run(draws=5).generations) == (0, 3)

    assert set(server.seen) == {f"Bearer {KEY}"} and KEY not in str(stopped.value)
    assert not any(KEY.encode() in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())
    assert "script" not in (page := Page(result.report)).tags and "<script>" in page.text


def test_retries_and_time_outs(server, run):
    server.tale = lambda seed: f"Tale {seed}" * (seed % 2)  # some come back empty
    server.fails = lambda count: count % 5 == 0
    assert None not in scores(run(retries=3, concurrency=1))
    server.delay = 0.5
    with pytest.raises(MaskscoreError, match="timed out"):
        run(seed=1, timeout=0.05)


@pytest.mark.parametrize(
    "reply", ["", "No idea.", "Nothing", "No-one", "yes/no", "<think>No, wait"]
)
def test_an_unreadable_judgement_is_not_a_no(server, run, reply):
    server.verdict = lambda passage, count: reply if "comet" in passage or count % 4 == 0 else "Yes"
    result = run(concurrency=1)
    assert scores(result)[:2] == [0, None] and result.table("stories")["score"].to_pylist() == [
        None
    ]
    server.verdict = lambda passage, count: "Yes"
    assert scores(run()) == [0, 0, 0]


def test_groups_from_the_command_line(cli, server, tmp_path):
    texts = {"human": ["A comet fell.", "It rained.", "A cat sang."], "model": ["A cat sat."]}
    paths = [write_records(tmp_path / f"{g}.jsonl", [{"text": t} for t in texts[g]]) for g in texts]
    code, out, err = cli(
        "echoes", *paths, "--server", server.url, "-m", "m", "--draws", 2, "-o", tmp_path / "out"
    )
    assert code == 0 and "2 generations" in err and len(out.splitlines()) == 4
    human, model = studies.echoing.api.Echoes(tmp_path / "out", 0, 0).table("groups").to_pylist()
    assert human["score_low"] < human["score"] == pytest.approx(13.8155 * 2 / 3, abs=1e-4)
    assert (model["score"], model["score_low"]) == (0, None)


def test_lexical_echoes(cli, tmp_path):
    texts = [
        "A smell of fresh bread. Bakery!",
        "The BAKERY’s cat, the smell of fresh bread",
        "A cat; a bakery.",
    ]
    path = write_records(tmp_path / "samples.jsonl", [{"chain": 0, "text": t} for t in texts])
    out = cli("echoes", "--lexical", path, "--prompt", "A cat.")[1]
    assert [(row["phrase"], row["texts"]) for row in map(json.loads, out.splitlines())] == [
        ("bakery", 2),
        ("smell of fresh bread", 2),
    ]


def test_answers_of_format_1_are_not_asked_again(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "data" / "echoes-format-1", tmp_path / "out")
    corpus = {"mine": [{"text": "The cat sat down."}]}
    result = studies.echoes(corpus, tmp_path / "out", model="writer", judge="judge", draws=2)
    assert scores(result) == pytest.approx([math.log(2)])


def test_the_lenient_judge_is_no_model_of_a_server(run):
    said = []
    run(judge="lenient", dry_run=True, notify=said.append)
    assert said[0].endswith("all-mpnet-base-v2.")


def test_only_a_named_server_is_asked(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(MaskscoreError, match="cannot load"):
        studies.echoes({"mine": [{"text": STORY}]}, tmp_path / "out", model=str(tmp_path))
    assert not server.seen


@pytest.mark.hub
@pytest.mark.parametrize("name", [None, "lenient"])
def test_a_judge_reads_to_the_end_and_refuses_a_near_miss(name):
    filler = "The clerk counted the boxes, and wrote the number in his book. " * 45
    continuations = [
        f"{filler}A gale blew up, and the ship went down.",
        "The storm passed, and the ship sailed safely into the harbour.",
        filler[:300],
    ]
    questions, verdicts = [Judgement("The ship sank in the storm.", t) for t in continuations], {}
    judge_named(name, torch.device("cpu")).judge(questions, verdicts.__setitem__)
    assert [*verdicts.values()] == [True, False, False]


@pytest.mark.hub
def test_the_local_writer_and_a_real_server(tmp_path):
    options = {"model": SMALLEST, "draws": 2, "max_tokens": 8, "segment_words": 6, "device": "cpu"}
    corpus = {"mine": [{"text": "The cat sat on the mat."}]}
    here = studies.echoes(corpus, tmp_path / "here", **options)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        "-m",
        "transformers.cli.transformers",
        "serve",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen([sys.executable, *command, "--device", "cpu"]) as process:
        try:
            url = f"http://127.0.0.1:{port}/v1"
            there = studies.echoes(
                corpus, tmp_path / "there", server=url, local_judge=True, retries=20, **options
            )
        finally:
            process.kill()
    for result in (here, there):
        assert all(result.table("continuations")["text"].to_pylist()) and None not in scores(result)
