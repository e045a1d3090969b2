"""No way of stopping, sharing out, naming or mending a run loses or repeats a row."""

import fcntl
import json
import multiprocessing
import random
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from maskscore import MaskscoreError, corpus_status, score_corpus
from maskscore.corpus import run, sinks
from maskscore.corpus.receipts import Places
from tests.corpus.conftest import assert_each_once, make_texts, read, write_jsonl

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
TEXTS = make_texts(100)


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    write_jsonl(Path("data/a.jsonl"), TEXTS[:60]), write_jsonl(Path("data/b.jsonl"), TEXTS[60:])


def parts(folder="out"):
    return sorted(Path(folder).glob("part-*"))


def places(folder):
    return [(Path(row["source"]).name, row["row"], row["start"]) for row in read(folder)]


@pytest.mark.parametrize("seed", range(12))
def test_after_any_shards_kills_and_deletions_a_rerun_is_whole(scorer, monkeypatch, seed):
    draw, save = random.Random(seed), sinks.Parts.save
    options = draw.choice([{}, {"sample": 0.6}, {"by": "word"}, {"split": "line"}])
    options["on_error"] = "skip"
    write_jsonl(Path("data/c.jsonl"), ["a\nb\nthe keys", None, "", "is\nis"])
    expected = score_corpus(scorer, "data", "clean", **options)
    monkeypatch.setattr(sinks, "PART_SECONDS", 0)
    monkeypatch.setattr(run, "_TOKENS_AT_ONCE", 150)

    def attempt(shard, saves):
        def until_killed(self, numbers=count()):  # noqa: B008
            if next(numbers) >= saves:
                raise Killed
            save(self)

        monkeypatch.setattr(sinks.Parts, "save", until_killed)
        with suppress(Killed):
            score_corpus(
                scorer,
                draw.choice(["data", Path("data").absolute()]),
                "out",
                shard=shard,
                **options,
            )

    for _ in range(7):
        shards = draw.randint(1, 4)
        attempt((draw.randrange(shards), shards), saves=draw.choice([0, 1, 2, 4, 1000]))
        for path in parts():
            if draw.random() < 0.12:
                path.unlink()
        assert corpus_status("out").missing or places("out") == places("clean")
    for index in range(shards := draw.randint(1, 3)):
        attempt((index, shards), saves=1000)
    found = corpus_status("out")
    assert places("out") == places("clean") and not found.missing
    assert (found.texts, found.tokens, found.skipped) == (expected.texts, expected.tokens, 1)
    assert found.pseudo_perplexity == pytest.approx(expected.pseudo_perplexity, rel=1e-4)


def test_places_come_back_as_they_went():
    draw = random.Random(0)
    for size in (1, 2, 500):
        pairs = sorted((draw.randrange(2**40), draw.randrange(2**25)) for _ in range(size))
        assert list(Places(*json.loads(json.dumps(Places.of(pairs)))).unpacked()) == pairs


def test_the_advice_for_a_damaged_part_loses_nothing(scorer):
    score_corpus(scorer, "data", "out", shard="0/2"), score_corpus(scorer, "data", "out")
    (part := Path("out/part-00000-of-00002-000000.parquet")).write_bytes(b"damaged")
    with pytest.raises(MaskscoreError, match=f"{part.name} is damaged.*delete it and run"):
        score_corpus(scorer, "data", "out")
    part.unlink()
    score_corpus(scorer, "data", "out")
    assert_each_once("out", scorer, TEXTS)


def test_a_part_that_returns_after_it_was_scored_again_is_named(scorer):
    score_corpus(scorer, "data", "out", shard="0/2")
    (part := parts()[0]).rename("aside")
    score_corpus(scorer, "data", "out")
    Path("aside").rename(part)
    assert "some were added" in corpus_status("out").missing[0]
    with pytest.raises(MaskscoreError, match="hold the same text"):
        score_corpus(scorer, "data", "out")
    parts()[0].unlink()
    score_corpus(scorer, "data", "out")
    assert_each_once("out", scorer, TEXTS)


def test_a_part_of_another_run_is_refused(scorer):
    score_corpus(scorer, "data", "out", shard="0/2")
    score_corpus(scorer, "data", "other", shard="1/2", window=9)
    shutil.copy(parts("other")[0], "out")
    with pytest.raises(MaskscoreError, match="other settings than its folder"):
        corpus_status("out")


@pytest.mark.parametrize("output", ["data/scores", "data/deep/scores", "data/scores.csv"])
def test_a_rerun_does_not_score_its_own_output(cli, folder, output):
    for _ in range(3):
        Path("data/scores.csv").unlink(missing_ok=True)
        Path("data/scores.csv.manifest.json").unlink(missing_ok=True)
        as_the_shell_gives_them = sorted(Path("data").glob("*"))
        assert cli("score", *as_the_shell_gives_them, "-m", folder, "-o", output)[0] == 0
        code, printed, _ = cli("score", "--status", output)
        assert (code, json.loads(printed)["texts"]) == (0, len(TEXTS))


def test_a_sample_does_not_depend_on_names_or_the_working_directory(scorer, monkeypatch):
    def chosen(inputs, numbers=count()):  # noqa: B008
        score_corpus(scorer, inputs, output := f"out{next(numbers)}", sample=0.3, seed=1)
        return [row["text"] for row in read(output)]

    first = chosen("data")
    Path("link").symlink_to("data"), shutil.copytree("data", "copy")
    others = Path("data").absolute(), "./data/../data/*.jsonl", "link", "copy"
    assert 15 < len(first) < 45 and all(chosen(each) == first for each in others)
    monkeypatch.chdir("data")
    assert chosen(["b.jsonl", "a.jsonl"]) == first


def test_files_of_one_text_are_sampled_and_shared_out_one_by_one(scorer):
    Path("books").mkdir()
    for index, text in enumerate(TEXTS):
        Path(f"books/{index}.txt").write_text(text)
    assert 10 < score_corpus(scorer, "books", "out", sample=0.5, shard="0/2").texts < 40


def test_shards_may_spell_the_inputs_differently_and_all_may_move(scorer, monkeypatch, tmp_path):
    Path("data/deeper").mkdir()
    write_jsonl(Path("data/deeper/a.jsonl"), TEXTS[:9])
    score_corpus(scorer, Path("data").absolute(), "out", shard="0/4")
    monkeypatch.chdir("data")
    score_corpus(scorer, ".", "../out", shard="1/4")
    monkeypatch.chdir(tmp_path)
    Path("moved").mkdir(), Path("data").rename("moved/data"), Path("out").rename("moved/out")
    score_corpus(scorer, "moved/data", "moved/out", shard="2/4")
    Path("moved/data").rename("elsewhere")
    score_corpus(scorer, "elsewhere", "moved/out", shard="3/4")
    assert_each_once("moved/out", scorer, TEXTS + TEXTS[:9])
    assert len({row["source"] for row in read("moved/out")}) == 3


def test_a_new_file_does_not_take_the_name_of_a_scored_one(scorer, monkeypatch):
    monkeypatch.chdir("data")
    score_corpus(scorer, "a.jsonl", "../out")
    monkeypatch.chdir("..")
    score_corpus(scorer, [write_jsonl(Path("a.jsonl"), TEXTS[60:]), "data/a.jsonl"], "out")
    names = {row["text"]: row["source"] for row in read("out")}
    assert [*map(names.get, TEXTS)] == ["a.jsonl"] * 60 + [str(Path("a.jsonl").resolve())] * 40


def test_shards_start_together_where_locks_reach_one_machine(scorer, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    context = multiprocessing.get_context("fork")
    together = context.Barrier(12)

    def work(index):
        together.wait(120)
        score_corpus(scorer, "data", "out", shard=(index, 12), on_error="skip")

    write_jsonl(Path("data/c.jsonl"), [None])  # so that every shard writes the list of skipped
    shards = [context.Process(target=work, args=[index]) for index in range(12)]
    for shard in shards:
        shard.start()
    assert [shard.join() or shard.exitcode for shard in shards] == [0] * 12
    assert_each_once("out", scorer, TEXTS)
    assert not list(Path("out").rglob("*.tmp"))


def test_the_options_that_errors_advise_are_taken(scorer):
    lines = [json.dumps({"body": text}, ensure_ascii=False) for text in (*TEXTS, "café")]
    Path("a.jsonl").write_bytes("\n".join(lines).encode("cp1252"))
    with pytest.raises(MaskscoreError, match="--text-column"):
        score_corpus(scorer, "a.jsonl", "out")
    with pytest.raises(MaskscoreError, match="--encoding"):
        score_corpus(scorer, "a.jsonl", "out", text_column="body")
    score_corpus(scorer, "a.jsonl", "out", text_column="body", encoding="cp1252")
    assert_each_once("out", scorer, [*TEXTS, "café"])
    with pytest.raises(MaskscoreError, match="has changed"):
        score_corpus(scorer, "a.jsonl", "out", text_column="body", encoding="cp1251")
    with pytest.raises(MaskscoreError, match="text_column was 'body'"):
        score_corpus(scorer, "a.jsonl", "out", encoding="cp1252")
