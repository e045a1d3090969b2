"""Stored folders of each format, with the model and the inputs that they were made from."""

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
# The whole of the run that format-1-sample is half of, as the release that began it scored it.
SAMPLE_ROWS, SAMPLE_PLL = [1, 8, 9, 10, 11, 12, 14, 15, 17, 18, 19, 22, 25, 28], -863.5056
SAMPLE = {"sample": 0.5, "seed": 3}
BY_WORD = {"by": "word", "on_error": "skip"}


@pytest.fixture
def old_model(tmp_path, monkeypatch):
    """A ModernBERT, whose default window was 40. The working directory holds the folders."""
    monkeypatch.chdir(shutil.copytree(DATA / "runs", tmp_path / "copy"))
    return maskscore.load("model", device="cpu", precision="exact")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.*") if path.is_file()}


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_half_done_sample_ends_as_it_would_have(old_model, is_absolute):
    before = contents("format-1-sample")
    assert corpus_status("format-1-sample").missing == ("shard 1/2 not begun",)
    assert contents("format-1-sample") == before
    name = Path("a.txt").absolute() if is_absolute else "a.txt"
    result = score_corpus(old_model, name, "format-1-sample", shard="1/2", **SAMPLE)
    assert (result.missing, result.window) == ((), 40)
    assert result.pll == pytest.approx(SAMPLE_PLL, abs=0.01)
    assert result.pseudo_perplexity == pytest.approx(199.85, abs=0.05)
    found = duckdb.sql(
        "select source, row, * from 'format-1-sample/*.parquet' order by row"
    ).fetchall()
    assert [row[:2] for row in found] == [("a.txt", row) for row in SAMPLE_ROWS]
    after = contents("format-1-sample")
    assert all(after[name] == before[name] for name in before if name.startswith("part"))
    manifest = json.loads(after["_manifest.json"])
    assert manifest["maskscore_format"] == 2
    assert manifest["model"]["fingerprint"] == old_model.fingerprint
    assert score_corpus(old_model, "a.txt", "format-1-sample", **SAMPLE).texts == len(SAMPLE_ROWS)


def test_a_refusal_leaves_format_1_as_it_was(old_model):
    before = contents("format-1-sample")
    module = transformers.AutoModelForMaskedLM.from_pretrained("model")
    with torch.no_grad():
        module.head.dense.weight[0, 0] += 0.01
    with pytest.raises(MaskscoreError, match="another model"):
        score_corpus(
            maskscore.load(module, precision="exact"), "a.txt", "format-1-sample", **SAMPLE
        )
    with pytest.raises(MaskscoreError, match="window was 40 and is now 9"):
        score_corpus(old_model, "a.txt", "format-1-sample", window=9, **SAMPLE)
    Path("a.txt").write_text("the keys\n" * 30)
    with pytest.raises(MaskscoreError, match="has changed"):
        score_corpus(old_model, "a.txt", "format-1-sample", **SAMPLE)
    assert contents("format-1-sample") == before


@pytest.mark.parametrize("lost", [None, "00001", "00002"])
@pytest.mark.parametrize("shards", [["0/1"], ["1/2", "0/2"], ["0/3", "1/3", "2/3"]], ids=len)
def test_a_finished_run_opens_and_regains_a_lost_part(old_model, lost, shards):
    """It was scored as shard 0/2 and then whole. Five of its texts are empty, and have no row."""

    def counts(result):
        return result.texts, result.tokens, result.skipped, result.missing

    def words():
        return [(row["row"], row["start"], row["word"]) for row in read("format-1-words")]

    before, status = words(), corpus_status("format-1-words")
    assert counts(status) == (13, 86, 1, ()) and "flattered by 1 unknown" in repr(status)
    if lost:
        Path(f"format-1-words/part-00000-of-{lost}-000000.parquet").unlink()
        assert corpus_status("format-1-words").missing
    for shard in shards:
        result = score_corpus(old_model, "b.jsonl", "format-1-words", shard=shard, **BY_WORD)
    assert counts(result) == counts(status) and words() == before


def test_format_2_ends_as_it_would_have(old_model):
    """It holds shard 0/2. Whole, it had these rows and figures."""
    assert corpus_status("format-2-sample").missing == ("shard 1/2 not begun",)
    options = {"sample": 0.7, "seed": 3, "on_error": "skip", "shard": "1/2"}
    result = score_corpus(old_model, ["a.txt", "b.jsonl"], "format-2-sample", **options)
    assert (result.missing, result.skipped, result.n_known_characters) == ((), 1, 815)
    assert result.known_pll == pytest.approx(-1301.2369, abs=0.01)
    of_a = [1, 2, 6, 7, 8, 9, 11, 12, 14, 16, 17, 18, 20, 21, 23, 25, 26, 27, 29]
    assert [row["row"] for row in read("format-2-sample")] == [*of_a, 2, 6, 7, 9, 11, 12]


def test_a_newer_format_is_refused(old_model):
    Path("format-1-sample/_manifest.json").write_text('{"maskscore_format": 3}')
    with pytest.raises(MaskscoreError, match="newer format"):
        corpus_status("format-1-sample")
