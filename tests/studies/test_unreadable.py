"""The studies' figures leave out what a model cannot read."""

import pytest

import maskscore
from maskscore import MaskscoreError, studies
from tests.studies.conftest import plain_documents
from tests.support import tiny
from tests.test_unknown import MOSTLY, PARTLY

pytestmark = pytest.mark.filterwarnings("ignore::maskscore.MaskscoreWarning")


def test_pairs(model, cli, folder, tmp_path):
    found = studies.pairs(model, [(MOSTLY, "the keys"), (PARTLY, "a")], reduction="mean")
    unreadable, readable = found.scores.to_pylist()
    assert (unreadable["first_score"], unreadable["first_wins"]) == (None, None)
    assert readable["first_score"] == pytest.approx(model.score(PARTLY).known_pll / 6, abs=1e-4)
    (total,) = found.groups.to_pylist()
    assert (total["pairs"], total["mostly_unknown"]) == (1, 1)
    assert found.accuracy == readable["first_wins"]
    with pytest.raises(MaskscoreError, match="Every pair"):
        studies.pairs(model, [(MOSTLY, "a")])

    (path := tmp_path / "pairs.csv").write_text(f"x,y,kind\n{MOSTLY},a,thai\na,b,plain\n", "utf-8")
    options = "-m", folder, "--columns", "x,y", "--group", "kind"
    code, out, _ = cli("pairs", path, *options, terminal=True)
    assert code == 0 and "thai" in out and "nan" not in out


def test_reranking(model):
    rows = [{"list": 1, "text": text} for text in ("☐☐☐", PARTLY)]
    best, last = studies.rerank(model, rows, "list").to_pylist()
    assert (best["text"], last["score"]) == (PARTLY, None)


def test_the_audit(two_models, tmp_path):
    readable = [{"text": text} for text in plain_documents(3, 5)]
    unreadable = [{"text": MOSTLY}]
    corpora = {"plain": readable, "mixed": readable + unreadable, "thai": unreadable}
    found = studies.audit(*two_models, corpora, tmp_path, chains=0)
    summary = {row["corpus"]: row for row in found.table("summary").to_pylist()}
    assert summary.keys() == {"plain", "mixed"} and summary["mixed"]["unknown_words"] == 5
    for name in ("words", "accuracy", "pseudo_perplexity"):
        assert summary["mixed"][name] == pytest.approx(summary["plain"][name], rel=1e-4)


def test_the_audit_keeps_within_local_attention(tmp_path):
    module, tokenizer = tiny.make("modernbert", layers=2, local_attention=20)
    model, corpus = maskscore.load(module, tokenizer=tokenizer), {"a": [{"text": "the keys"}]}
    for name, window, expected in (("new", None, 11), ("begun", 30, 30), ("begun", None, 30)):
        studies.audit(model, model, corpus, tmp_path / name, chains=0, window=window)
        assert f'"window": {expected}' in (tmp_path / name / "_study.json").read_text()
