"""Folders that earlier releases wrote, with the model and the inputs that they were made from."""

import json
import shutil
from pathlib import Path

import duckdb
import pytest
import torch
import transformers

import maskscore
from maskscore import MaskscoreError, corpus_status, score_corpus
from tests.corpus.conftest import read

DATA = Path(__file__).parents[1] / "data"
# The whole of the run that `sample` is half of, as the release that began it scored it.
SAMPLE_ROWS, SAMPLE_PLL = [1, 8, 9, 10, 11, 12, 14, 15, 17, 18, 19, 22, 25, 28], -863.5056
SAMPLE = {"sample": 0.5, "seed": 3}
BY_WORD = {"by": "word", "on_error": "skip"}


@pytest.fixture
def old_model(tmp_path, monkeypatch):
    """A ModernBERT, whose default window was 40. The working directory holds the folders."""
    monkeypatch.chdir(shutil.copytree(DATA / "begun-in-format-1", tmp_path / "copy"))
    return maskscore.load("model", device="cpu", precision="exact")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.*") if path.is_file()}


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_half_done_sample_ends_as_it_would_have(old_model, is_absolute):
    before = contents("sample")
    assert corpus_status("sample").missing == ("shard 1/2 not begun",)
    assert contents("sample") == before
    name = Path("a.txt").absolute() if is_absolute else "a.txt"
    result = score_corpus(old_model, name, "sample", shard="1/2", **SAMPLE)
    assert (result.missing, result.window) == ((), 40)
    assert result.pll == pytest.approx(SAMPLE_PLL, abs=0.01)
    assert result.pseudo_perplexity == pytest.approx(199.85, abs=0.05)
    found = duckdb.sql("select source, row, * from 'sample/*.parquet' order by row").fetchall()
    assert [row[:2] for row in found] == [("a.txt", row) for row in SAMPLE_ROWS]
    after = contents("sample")
    assert all(after[name] == before[name] for name in before if name.startswith("part"))
    manifest = json.loads(after["_manifest.json"])
    assert manifest["maskscore_format"] == 2
    assert manifest["model"]["fingerprint"] == old_model.fingerprint
    assert score_corpus(old_model, "a.txt", "sample", **SAMPLE).texts == len(SAMPLE_ROWS)


def test_a_refusal_leaves_format_1_as_it_was(old_model):
    before = contents("sample")
    module = transformers.AutoModelForMaskedLM.from_pretrained("model")
    with torch.no_grad():
        module.head.dense.weight[0, 0] += 0.01
    with pytest.raises(MaskscoreError, match="another model"):
        score_corpus(maskscore.load(module, precision="exact"), "a.txt", "sample", **SAMPLE)
    with pytest.raises(MaskscoreError, match="window was 40 and is now 9"):
        score_corpus(old_model, "a.txt", "sample", window=9, **SAMPLE)
    Path("a.txt").write_text("the keys\n" * 30)
    with pytest.raises(MaskscoreError, match="has changed"):
        score_corpus(old_model, "a.txt", "sample", **SAMPLE)
    assert contents("sample") == before


@pytest.mark.parametrize("lost", [None, "00001", "00002"])
@pytest.mark.parametrize("shards", [["0/1"], ["1/2", "0/2"], ["0/3", "1/3", "2/3"]], ids=len)
def test_a_finished_run_opens_and_regains_a_lost_part(old_model, lost, shards):
    """It was scored as shard 0/2 and then whole. Five of its texts are empty, and have no row."""

    def counts(result):
        return result.texts, result.tokens, result.skipped, result.missing

    def words():
        return [(row["row"], row["start"], row["word"]) for row in read("words")]

    before, status = words(), corpus_status("words")
    assert counts(status) == (13, 86, 1, ()) and "flattered by 1 unknown" in repr(status)
    if lost:
        Path(f"words/part-00000-of-{lost}-000000.parquet").unlink()
        assert corpus_status("words").missing
    for shard in shards:
        result = score_corpus(old_model, "b.jsonl", "words", shard=shard, **BY_WORD)
    assert counts(result) == counts(status) and words() == before


def test_a_newer_format_is_refused(old_model):
    Path("sample/_manifest.json").write_text('{"maskscore_format": 3}')
    with pytest.raises(MaskscoreError, match="newer format"):
        corpus_status("sample")
