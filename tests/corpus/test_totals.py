import json
import math

import pytest

import maskscore
from maskscore import corpus_status, score_corpus
from tests.corpus.conftest import read, write_jsonl

pytestmark = pytest.mark.filterwarnings("ignore::maskscore.MaskscoreWarning")
TEXTS = ["the keys are lost", "the 你 keys", "ภาษาไทยอ่านไม่ได้ a", ""]


@pytest.mark.parametrize("by", ["text", "token"])
@pytest.mark.parametrize("name", ["out", "out.parquet"])
def test_averages_leave_out_what_the_model_cannot_read(scorer, tmp_path, by, name):
    result = score_corpus(scorer, [{"text": text} for text in TEXTS], tmp_path / name, by=by)
    clean, mixed = scorer.score(TEXTS[:2])
    known = [*clean.logprobs, *mixed.logprobs[[0, 2]]]
    for found in (result, corpus_status(tmp_path / name)):
        assert (found.n_known, found.mostly_unknown, found.n_unknown) == (6, 1, 2)
        assert found.pseudo_perplexity == pytest.approx(math.exp(-sum(known) / 6), rel=1e-4)
        assert found.pll == pytest.approx(scorer.score(TEXTS).pll.sum(), abs=1e-3)
        assert "leave out 2 unknown tokens and 1 mostly unknown" in repr(found)


def test_rows_have_the_sums_and_no_average_for_unreadable_text(scorer, tmp_path):
    score_corpus(scorer, [{"text": text} for text in TEXTS], tmp_path / "out")
    for row, own in zip(
        read(tmp_path / "out"), scorer.score(TEXTS).to_arrow().to_pylist(), strict=True
    ):
        for name in ("known_pll", "n_known_correct", "n_characters", "n_unknown_characters"):
            assert row[name] == pytest.approx(own[name], abs=1e-4)
        assert (row["pseudo_perplexity"] is None) == (row["text"] in TEXTS[2:])


def test_the_status_of_unreadable_text_is_valid_json(scorer, tmp_path, cli):
    score_corpus(scorer, [{"text": TEXTS[2]}], tmp_path / "out")
    found = json.loads(cli("score", "--status", tmp_path / "out")[1], parse_constant=pytest.fail)
    assert (found["texts"], found["pseudo_perplexity"], found["accuracy"]) == (1, None, None)


@pytest.mark.parametrize("name", ["out", "out.csv"])
def test_status_names_the_files_left_out(scorer, tmp_path, cli, name):
    (data := tmp_path / "data").mkdir()
    write_jsonl(data / "a.jsonl", TEXTS[:1])
    (data / "b.png").write_bytes(b"picture"), (data / "c.txt").symlink_to("gone")
    score_corpus(scorer, data, tmp_path / name)
    code, printed, _ = cli("score", "--status", tmp_path / name)
    assert code == 0 and json.loads(printed)["left_out"].keys() == {
        f"{data}/b.png",
        f"{data}/c.txt",
    }
    assert "c.txt is a dangling link" in cli("score", "--status", tmp_path / name, terminal=True)[1]


def test_special_tokens_as_context(scorer, tmp_path, cli, folder):
    corpus, out = write_jsonl(tmp_path / "a.jsonl", ["the keys [SEP] are"]), tmp_path / "out"
    for given in (["-t", "the keys [SEP] are"], [corpus]):
        printed = cli("score", *given, "-m", folder, "--special-tokens", "context")[1]
        assert json.loads(printed)["n_tokens"] == 3
    assert score_corpus(scorer, corpus, out).tokens > 3
    with pytest.raises(maskscore.MaskscoreError, match="special_tokens was 'text'"):
        score_corpus(scorer, corpus, out, special_tokens="context")


def test_status_of_what_is_no_run(tmp_path, cli):
    write_jsonl(tmp_path / "a.jsonl", TEXTS)
    for name, message in (("", "no run"), ("gone.csv", "no run"), ("a.jsonl", "no manifest")):
        code, _, said = cli("score", "--status", tmp_path / name)
        assert code == 1 and message in said
    for output in ("s3://bucket/out", "-"):
        assert "Use a path" in cli("score", "--status", output)[2]
