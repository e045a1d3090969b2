"""Text that the model cannot read."""

import json
import math
import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import maskscore
from tests.support import tiny

pytestmark = pytest.mark.filterwarnings("ignore::maskscore.MaskscoreWarning")
THAI = "มนุษย์ทั้งหลายเกิดมามีอิสระ"
PARTLY, MOSTLY = "the keys ☐ are on the table", f"a b c {THAI} d"


def test_averages_leave_unknown_tokens_out(model):
    score = model.score(PARTLY, words="whitespace")
    known = np.delete(score.logprobs, 2)
    assert score.pll == pytest.approx(score.logprobs.sum()) and score.n_tokens == 7
    assert (score.n_known, score.n_characters, score.n_unknown_characters) == (6, 27, 2)
    assert score.known_pll == pytest.approx(known.sum())
    assert score.bits_per_character == pytest.approx(-known.sum() / math.log(2) / 25)
    for each in (score, score.words()):
        assert each.pseudo_perplexity == pytest.approx(math.exp(-known.mean()))


def test_a_well_predicted_unknown_token_is_no_hit():
    module, tokenizer = tiny.make()
    module.cls.predictions.bias.data[tokenizer.unk_token_id] += 50
    score = maskscore.load(module, tokenizer=tokenizer).score(PARTLY)
    assert (score.n_correct, score.n_known_correct, score.accuracy) == (1, 0, 0)


def test_a_text_that_is_mostly_unknown_has_no_averages_and_joins_no_total(model):
    scores = model.score([PARTLY, MOSTLY, ""], words="tokenizer")
    assert scores.n_unknown.tolist() == [1, 1, 0] and scores.pll[1] < 0
    assert scores.mostly_unknown.tolist() == [False, True, False]
    assert math.isnan(scores[1].words().pseudo_perplexity)
    rows = scores.to_arrow().to_pylist()
    for name in ("pseudo_perplexity", "accuracy", "bits_per_character"):
        assert getattr(scores, name) == getattr(scores[0], name) == rows[0][name]
        assert math.isnan(getattr(scores[1], name)) and rows[1][name] is None


def test_only_the_scored_characters_decide(model):
    readable, unreadable = model.score([MOSTLY] * 2, spans=[[(0, 3)], [(4, 8)]])
    assert (readable.n_characters, readable.mostly_unknown) == (3, False)
    assert (unreadable.n_characters, unreadable.mostly_unknown) == (len(THAI) + 3, True)


def test_ids_are_judged_by_tokens(model):
    scores = model.score_ids([[5, 1, 6], [5, 1, 1]])
    assert scores.mostly_unknown.tolist() == [False, True]
    assert math.isnan(scores.bits_per_character)


def test_every_tokenizer_counts_the_same_characters(pair):
    model = maskscore.load(pair[0], tokenizer=pair[1])

    @settings(
        derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(st.lists(st.text("ab  \n\u0301é😀中ก.\u200b\x00", max_size=12), max_size=4))
    def check(texts):
        for text, score in zip(texts, model.score(texts), strict=True):
            assert score.n_characters == (len(" ".join(text.split())) if score.tokens else 0)
            assert score.n_unknown <= score.n_unknown_characters + text.count("\n")
            assert score.n_unknown_characters <= score.n_characters

    check()
    assert model.score("the lost keys", spans=[(4, 8)]).n_characters == len(" lost")


@pytest.mark.parametrize(
    ("texts", "warns"),
    [
        (["a " * 30 + THAI], True),  # one token of 31
        (["the keys " * 100, "☐"], True),
        (["cabinet " * 5 + "☐"], False),
    ],
)
def test_the_warning_goes_by_characters(model, texts, warns):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.score(texts)
    assert ["characters are unknown" in str(w.message) for w in caught] == [True] * warns


def test_the_command_gives_no_average(cli, folder):
    assert json.loads(cli("score", "-m", folder, "-t", MOSTLY)[1])["pseudo_perplexity"] is None
