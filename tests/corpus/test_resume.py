import json
import multiprocessing
import os
import random
import resource
import signal
import time

import pytest
import torch

import maskscore
from maskscore import MaskscoreError, corpus_status, score_corpus
from maskscore.checkpoint.tokenizer import Tokenizer
from maskscore.corpus import kept, run, sinks
from tests.corpus.conftest import assert_each_once, make_texts, read, write_jsonl
from tests.support import tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
TEXTS = make_texts(400)


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "a.jsonl", TEXTS)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(sinks, "PART_SECONDS", 0)
    monkeypatch.setattr(run, "_TOKENS_AT_ONCE", 300)


def stop_after(count):
    yield from ({"text": text} for text in TEXTS[:count])
    if count < len(TEXTS):
        raise KeyboardInterrupt


def start(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    return process


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def parts(out):
    return len(list(out.glob("*.parquet")))


def test_twenty_kills_lose_and_repeat_nothing(scorer, tmp_path, out, small_parts):
    texts, draw = make_texts(9000), random.Random(0)
    corpus = write_jsonl(tmp_path / "a.jsonl", texts)

    def slowly():
        save = sinks.Parts.save
        sinks.Parts.save = lambda self: (save(self), time.sleep(0.01))
        score_corpus(scorer, corpus, out)

    for kill in range(20):
        before, process = parts(out), start(slowly)
        if kill % 4:  # the others may die before their first part
            wait_until(lambda: parts(out) > before)  # noqa: B023
        time.sleep(draw.random() * 0.03)
        process.kill(), process.join()
        assert process.exitcode == -signal.SIGKILL
    assert corpus_status(out).missing and corpus_status(out).texts
    score_corpus(scorer, corpus, out)
    assert_each_once(out, scorer, texts)


def test_sigterm_saves_first_and_a_second_run_is_refused(scorer, out):
    ready = multiprocessing.get_context("fork").Event()

    def slow():
        yield from ({"text": text} for text in TEXTS[:300])
        ready.set()
        time.sleep(120)

    process = start(lambda: score_corpus(scorer, slow(), out))
    assert ready.wait(120)
    for shard, message in ((None, "Another run"), ("1/2", "same number of shards")):
        with pytest.raises(MaskscoreError, match=message):
            score_corpus(scorer, stop_after(400), out, shard=shard)
    process.terminate(), process.join()
    assert process.exitcode == 143 and corpus_status(out).texts > 100
    score_corpus(scorer, stop_after(400), out)
    assert_each_once(out, scorer, TEXTS)


def test_a_full_disk(scorer, corpus, out, small_parts):
    def work():
        """After two parts, no file may pass 500 bytes."""
        save = sinks.Parts.save

        def limited(self):
            if parts(out) == 2:
                resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
            save(self)

        sinks.Parts.save = limited
        with pytest.raises(MaskscoreError, match=r"Cannot write.*saved is kept"):
            score_corpus(scorer, corpus, out)
        os._exit(7)

    (process := start(work)).join()
    assert (process.exitcode, parts(out)) == (7, 2) and not list(out.rglob("*.tmp"))
    score_corpus(scorer, corpus, out)
    assert_each_once(out, scorer, TEXTS)


def test_resuming_tokenises_only_what_is_left(scorer, out, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        score_corpus(scorer, stop_after(350), out)
    done, seen, encode = corpus_status(out).texts, [], Tokenizer.encode
    monkeypatch.setattr(
        Tokenizer, "encode", lambda s, texts: seen.extend(texts) or encode(s, texts)
    )
    for _ in range(2):
        score_corpus(scorer, stop_after(400), out)
    assert done > 100 and list(filter(None, seen)) == TEXTS[done:] and parts(out) == 2


def test_mended_appended_and_added_input_resumes(scorer, corpus, out):
    lines = corpus.read_text().splitlines(keepends=True)
    corpus.write_text("".join([*lines[:90], "{oops\n", *lines[91:200]]))
    for shard in ("0/2", "1/2"):
        with pytest.raises(MaskscoreError, match="line 91"):
            score_corpus(scorer, corpus, out, shard=shard)
    for count in (200, 300):
        corpus.write_text("".join(lines[:count]))
        assert score_corpus(scorer, corpus, out).texts == count
    other = write_jsonl(corpus.with_name("b.jsonl"), TEXTS[300:])
    score_corpus(scorer, [other, corpus], out)
    assert_each_once(out, scorer, TEXTS)


def test_changes_are_refused_by_name(scorer, corpus, out):
    score_corpus(scorer, corpus, out, shard="0/2")
    before = read(out)

    def refused(message, model=scorer, inputs=corpus, **options):
        with pytest.raises(MaskscoreError, match=message):
            score_corpus(model, inputs, out, shard="1/2", **options)
        assert read(out) == before

    refused("window was 40 and is now 9", window=9)
    refused("keep was", keep="id")
    refused(r"a\.jsonl was scored", inputs=write_jsonl(corpus.with_name("b.jsonl"), TEXTS))
    module, tokenizer = tiny.make(layers=1)
    refused("precision was", maskscore.load(module, tokenizer=tokenizer))
    with torch.no_grad():
        module.bert.encoder.layer[0].output.dense.weight[3, 4] += 1e-6
    refused("another model", maskscore.load(module, tokenizer=tokenizer, precision="exact"))
    for texts in ([*TEXTS[:-1], "changed"], TEXTS[:-1], TEXTS[::-1]):
        refused(r"a\.jsonl has changed", inputs=write_jsonl(corpus, texts))


def test_other_peoples_files_are_left_alone(scorer, corpus, tmp_path):
    with pytest.raises(MaskscoreError, match="did not write"):
        score_corpus(scorer, corpus, tmp_path)
    assert list(tmp_path.iterdir()) == [corpus]


def test_an_output_inside_the_input_is_not_scored(scorer, corpus, out):
    for output in (out, out, out.with_suffix(".csv"), out.with_name("other")):
        assert score_corpus(scorer, corpus.parent, output).texts == len(TEXTS)


def test_shards_are_balanced_and_status_names_the_missing(scorer, tmp_path, out, cli):
    def status():
        code, printed, _ = cli("score", "--status", out)
        return code, json.loads(printed)

    texts = [text if i % 3 else f"{text} {'a ' * 20}a" for i, text in enumerate(make_texts(1500))]
    corpus = write_jsonl(tmp_path / "a.jsonl", texts)
    first = score_corpus(scorer, corpus, out, shard=(1, 3))
    code, found = status()
    assert (code, found["missing"]) == (1, ["shards 0/3, 2/3 not begun"])
    others = [start(lambda i=i: score_corpus(scorer, corpus, out, shard=(i, 3))) for i in (0, 2)]
    assert [process.join() or process.exitcode for process in others] == [0, 0]
    code, found = status()
    assert code == 0 and first.tokens == pytest.approx(found["tokens"] / 3, rel=0.15)
    assert_each_once(out, scorer, texts)


def test_any_mix_of_shard_counts_scores_each_text_once(scorer, out, small_parts):
    draw = random.Random(0)
    for reach in (220, 380, 260, 399, 300, 340):
        count = draw.randint(2, 5)
        with pytest.raises(KeyboardInterrupt):
            score_corpus(scorer, stop_after(reach), out, shard=(draw.randrange(count), count))
    for index in range(3):
        score_corpus(scorer, stop_after(400), out, shard=(index, 3))
    assert_each_once(out, scorer, TEXTS)


def test_a_lost_or_damaged_part_is_noticed(scorer, corpus, out, small_parts):
    score_corpus(scorer, corpus, out)
    first, *_, last = sorted(out.glob("*.parquet"))
    last.write_bytes(last.read_bytes()[:-9])
    with pytest.raises(MaskscoreError, match=f"{last.name} is damaged"):
        corpus_status(out)
    last.unlink()
    assert corpus_status(out).missing
    score_corpus(scorer, corpus, out)
    assert_each_once(out, scorer, TEXTS)
    first.unlink()
    assert "some were deleted" in corpus_status(out).missing[0]
    score_corpus(scorer, corpus, out)
    assert_each_once(out, scorer, TEXTS)


def test_kept_types_are_found_once(scorer, corpus, out, monkeypatch):
    with pytest.raises(MaskscoreError, match="no column 'key'"):
        score_corpus(scorer, corpus, out, keep="key")
    assert not out.exists()
    score_corpus(scorer, corpus, out, keep="id", shard="0/2")
    monkeypatch.delattr(kept, "infer")  # which reads all of the JSON
    score_corpus(scorer, corpus, out, keep="id")
    assert [row["id"] for row in read(out)] == list(range(len(TEXTS)))
