"""The adapter beside the real package."""

import copy
import math

import numpy as np
import pytest
import torch
from minicons import scorer

from maskscore import MaskscoreError, minicons
from tests.support import tiny

TEXTS = ["the cabinet keys are lost.", "She didn't."]
CLOZE = [("the cabinet is lost.", "the"), ("keys to a table.", "keys")]
L2R = {"PLL_metric": "within_word_l2r"}


def both(module, tokenizer):
    theirs = scorer.MaskedLMScorer(module, "cpu", copy.deepcopy(tokenizer))
    theirs.tokenizer.batch_encode_plus = theirs.tokenizer.__call__  # gone from transformers 5
    return minicons.MaskedLMScorer(module, "cpu", tokenizer), theirs


@pytest.fixture(scope="module", params=["bert", "roberta"])
def scorers(request):
    return both(*tiny.make(request.param))


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(ours, float | torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    else:
        assert ours == theirs


@pytest.mark.parametrize(
    ("method", "arguments", "options"),
    [
        ("sequence_score", [TEXTS], {}),
        ("sequence_score", [TEXTS[0]], {"base_two": True, **L2R}),
        ("sequence_score", [TEXTS, lambda x: -x.sum(0)], {"prob": True}),
        ("token_score", [TEXTS], {}),
        ("token_score", [TEXTS, True, False, True, True], L2R),
        ("token_score", [TEXTS[1]], {"prob": True}),
        ("conditional_score", [TEXTS, TEXTS[::-1]], {}),
        ("conditional_score", ["the keys", "cabinet"], {"separator": ", ", **L2R}),
        ("cloze", [CLOZE], {}),
        ("cloze", [CLOZE], {"probs": True, **L2R}),
        ("cloze_distribution", [[*CLOZE, ("the keys are on it.", "are")]], {}),
        ("cloze_distribution", [CLOZE[0]], {}),
        ("cloze_distribution", [[]], {}),
    ],
)
def test_the_same_answers(scorers, method, arguments, options):
    assert_same(*(getattr(each, method)(*arguments, **options) for each in scorers))


def test_suffixes_separators_and_words_of_several_pieces(bert):
    ours, theirs = both(*bert)
    for separator in (" ", " [SEP] "):
        suffix = ["is lost."] if separator == " " else None
        given = ["the"], ["cabinet keys"], suffix, separator
        assert_same(ours.conditional_score(*given), theirs.conditional_score(*given))
    for metric in ("original", "within_word_l2r"):
        assert_same(*(s.cloze([(TEXTS[0], "cabinet")], metric) for s in (ours, theirs)))


def test_where_minicons_is_wrong(bert):
    ours, theirs = both(*bert)
    by_word = minicons.MaskedLMScorer(bert[0], tokenizer=bert[1], **L2R)
    assert_same(by_word.sequence_score(TEXTS), theirs.sequence_score(TEXTS, **L2R))
    repeated = [("the keys to the table.", "the"), (TEXTS[0], "lost")]
    assert_same(ours.cloze(repeated), [theirs.cloze([each])[0] for each in repeated])
    empty, other = ours.sequence_score(["", TEXTS[0]])
    assert math.isnan(empty) and other == pytest.approx(
        theirs.sequence_score(TEXTS[0])[0], abs=1e-4
    )
    with pytest.raises(ValueError, match="Item 1: 'table' is not a word"):
        ours.cloze([CLOZE[0], (TEXTS[0], "table")])


def test_a_word_after_a_space_is_found():
    ours, theirs = both(*tiny.make("roberta"))
    for text, word in ((TEXTS[0], "keys"), ("this is on", "is")):
        assert_same(ours.cloze([(text, word)]), theirs.cloze([(text, f" {word}")]))


def test_a_tokenizers_output(scorers):
    encoded = scorers[0].tokenizer(TEXTS, padding=True, return_tensors="pt")
    assert_same(*(each.sequence_score(encoded, **L2R) for each in scorers))


@pytest.mark.parametrize("by_name", [False, True])
def test_it_sees_the_current_weights(bert, folder, by_name):
    given = (str(folder),) if by_name else (copy.deepcopy(bert[0]), "cpu", bert[1])
    ours = minicons.MaskedLMScorer(*given)
    before = ours.sequence_score(TEXTS)
    ours.model.bert.encoder.layer[0].output.dense.weight.data *= -1
    after = ours.sequence_score(TEXTS)
    assert not np.allclose(after, before, atol=1e-3)
    assert_same(after, both(ours.model, bert[1])[1].sequence_score(TEXTS))
    ours.model.cls.register_forward_hook(lambda *arguments: None)
    with pytest.raises(MaskscoreError, match="hooks"):
        ours.sequence_score(TEXTS)
