"""Spans, special tokens and words, on tokenizers of every kind."""

import codecs
import fileinput
import io
import json
import pickle
import tempfile

import numpy as np
import pytest
import tokenizers
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import maskscore
from maskscore import MaskscoreError
from maskscore.checkpoint.alignment import align
from tests.support import oracle, tiny
from tests.test_loading import edit
from tests.test_other_models import RESIDUES, saved

pytestmark = pytest.mark.filterwarnings("ignore::maskscore.MaskscoreWarning")
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def load(tokenizer, family="bert"):
    module = tiny.make_model(family, tokenizer)
    return maskscore.load(module, tokenizer=tokenizer, precision="exact"), module


def japanese(folder, **options):
    (folder / "vocab.txt").write_text("\n".join([*SPECIALS, *"吾輩は猫である。abc"]), "utf-8")
    return transformers.BertJapaneseTokenizer(
        folder / "vocab.txt", subword_tokenizer_type="character", **options
    )


def unframed(pieces, merges=()):
    """As DNA models have it: a whole sequence is one word, and no token opens or closes it."""
    ids = {piece: i for i, piece in enumerate(["[PAD]", "[UNK]", "[MASK]", *pieces])}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(ids, list(merges)))
    backend.decoder = tokenizers.decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, mask_token="[MASK]", pad_token="[PAD]", unk_token="[UNK]"
    )


def test_the_pieces_in_a_span_do_not_give_each_other_away(pair):
    model, text = maskscore.load(pair[0], tokenizer=pair[1], precision="exact"), "the cabinet is"
    whole = model.score(text, masking="word_l2r")
    for part in (model.score(text, spans=[(4, 11)]), *model.score_iter([text], spans=[[(4, 11)]])):
        assert part.masking == "word_l2r" and part.n_tokens > 1
        np.testing.assert_allclose(part.logprobs, whole.logprobs[part.positions], atol=1e-4)


def test_a_span_in_a_script_without_spaces_hides_nothing_after_it():
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", "a", *"吾輩は猫", "<mask>"]
    model, _ = load(transformers.XLMRobertaTokenizer(vocab=[(p, -1.0) for p in pieces]))
    expected = model.score("吾輩は猫").logprobs[2]
    assert model.score("吾輩は猫", spans=[(1, 2)]).pll == pytest.approx(expected, abs=1e-4)


def test_a_tokenizer_in_python_gets_true_offsets(tmp_path):
    model, _ = load(japanese(tmp_path))
    text = "吾輩は犬である。 ａb猫"
    whole = model.score(text)
    assert [text[a:b] for a, b in whole.offsets] == list(text.replace(" ", ""))
    one = model.score(text, spans=[(2, 3)])
    assert one.tokens == ["は"] and one.pll == pytest.approx(whole.logprobs[2], abs=1e-4)
    assert whole.n_unknown_characters == 1


def test_a_span_is_refused_where_offsets_cannot_be_found(tmp_path):
    tokenizer = japanese(tmp_path)
    tokenize = tokenizer._tokenize
    tokenizer._tokenize = lambda text: tokenize(text.replace("x", "ab"))
    model, _ = load(tokenizer)
    assert model.score("猫 x猫", spans=[(0, 1), (2, 4)]).n_tokens == 4
    for option in ("spans", "words"):
        with pytest.raises(MaskscoreError, match="cannot be found in 'x猫'"):
            model.score("猫 x猫", **{option: [(3, 4)]})


@settings(derandomize=True, database=None, max_examples=300)
@given(st.lists(st.tuples(st.text("abÉ猫", min_size=1, max_size=3), st.booleans()), min_size=1))
def test_an_alignment_is_true_or_absent(tokens):
    text = "".join(own for own, _ in tokens)
    pieces = [own.replace("É", "e") if is_known else None for own, is_known in tokens]
    spans, start = align(text, pieces), 0
    assert spans or None in pieces
    for (own, is_known), span in zip(tokens, spans or (), strict=False):
        stop = start + len(own)
        assert span == (start, stop) if is_known else span[0] <= start < stop <= span[1]
        start = stop


def test_the_named_class_outranks_tokenizer_json(folder, bert):
    bert[1].backend_tokenizer.model.save(str(folder))
    by_character = {"word_tokenizer_type": "basic", "subword_tokenizer_type": "character"}
    edit(folder / "tokenizer_config.json", tokenizer_class="BertJapaneseTokenizer", **by_character)
    assert maskscore.load(folder).score("the to").tokens == list("theto")


def test_an_added_special_token_keeps_its_id(folder, bert):
    (folder / "tokenizer.json").unlink()
    names = bert[1].convert_ids_to_tokens(range(last := len(bert[1]) - 2))
    (folder / "vocab.txt").write_text("\n".join(names))
    (folder / "added_tokens.json").write_text(json.dumps({"[X]": last, "zebra": last + 1}))
    edit(folder / "tokenizer_config.json", additional_special_tokens=["[X]"])
    model = maskscore.load(folder)
    assert model.tokenize("[X] zebra", special_tokens="context").ids.tolist() == [last, last + 1]
    assert model.tokenize("[X]").tokens == ["[", "x", "]"]


def test_special_tokens_as_context(pair):
    module, tokenizer = pair
    model = maskscore.load(module, tokenizer=tokenizer, precision="exact")
    text = f"the keys {tokenizer.sep_token} are{tokenizer.cls_token}in {tokenizer.mask_token} a"
    ids = tokenizer(text, add_special_tokens=False).input_ids
    ordinary = [i for i, each in enumerate(ids) if each not in tokenizer.all_special_ids]
    score = model.score(text, special_tokens="context", window=tiny.LIMIT)
    assert model.tokenize(text, special_tokens="context").ids.tolist() == ids
    assert score.positions.tolist() == ordinary and len(ordinary) == len(ids) - 3
    expected = oracle.logprobs(*pair, text, only=ordinary)
    np.testing.assert_allclose(score.logprobs, expected, atol=1e-4)
    with pytest.raises(MaskscoreError, match="text, context"):
        model.score(text, special_tokens=True)


def test_two_chains_and_their_separator(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join([*RESIDUES, "X", "<sep>"]))
    tokenizer = transformers.EsmTokenizer(tmp_path / "vocab.txt", extra_special_tokens=["<sep>"])
    in_memory, module = load(tokenizer, "esm")
    module.lm_head.bias.data[tokenizer.convert_tokens_to_ids(["X", "<null_1>"])] += 50
    stored = maskscore.load(saved((module, tokenizer), tmp_path))
    for model in (in_memory, pickle.loads(pickle.dumps(stored))):
        score = model.score("VQL<sep>DI", special_tokens="context", words="whitespace")
        assert score.words().tokens == ["VQL", "DI"] and score.n_characters == 5
        assert model.score("VQL<sep>DI").n_unknown == 1
    assert set("".join(stored.sample(3, sweeps=1).texts)) <= set(RESIDUES[4:24])
    assert set(stored.sample(1, sweeps=1, allowed=["X", "A"]).texts[0]) == {"X"}


@pytest.mark.parametrize("precision", ["exact", "standard"])
def test_a_tokenizer_that_adds_no_special_tokens(tmp_path, precision):
    tokenizer = unframed([*"ACGTN", "AC", "GT"], [("A", "C"), ("G", "T")])
    module = tiny.make_model("bert", tokenizer, width=256, heads=4)
    model = maskscore.load(saved((module, tokenizer), tmp_path), precision=precision)
    ids = tokenizer(text := "ACGTTAGC").input_ids
    copies = [[*ids[:i], tokenizer.mask_token_id, *ids[i + 1 :]] for i in range(len(ids))]
    expected = oracle.predict(module, copies, range(len(ids)))[range(len(ids)), ids]
    atol = 1e-4 if precision == "exact" else 0.03
    np.testing.assert_allclose(model.score(text).logprobs, expected, atol=atol)
    np.testing.assert_allclose(model.score_ids([ids])[0].logprobs, expected, atol=atol)
    # A residue is a word of its own.
    assert model.score(text, spans=[(2, 4)]).pll == pytest.approx(expected[1], abs=atol)
    found = model.fill("AC[MASK]TAGC", candidates=["GT"])
    assert found.logprobs[0, 0] == pytest.approx(expected[1], abs=atol)
    assert model.score(["", "A", text * 20], window=1).n_tokens.tolist() == [0, 1, 120]
    assert set("".join(model.sample(4, length=[1, 9], pll=True).texts)) <= set("ACGT")


def test_lines_from_a_file_lose_their_ends(tmp_path):
    model, _ = load(tiny.make_tokenizer("roberta"), "roberta")
    (path := tmp_path / "lines.txt").write_bytes(data := b"\xef\xbb\xbfthe keys\r\n\nare on\n")
    expected = ["the keys", "", "are on"]
    with tempfile.NamedTemporaryFile("w+", encoding="utf-8") as temporary:
        temporary.write(data.decode()), temporary.seek(0)
        for file in (
            path.open(encoding="utf-8"),
            io.StringIO(data.decode()),
            codecs.getreader("utf-8")(io.BytesIO(data)),
            fileinput.FileInput(path, encoding="utf-8"),  # noqa: SIM115
            temporary,
        ):
            with file:
                assert [score.text for score in model.score_iter(file)] == expected
    assert model.score(io.StringIO("a\n"))[0].text == "a"
    assert model.fill(io.StringIO("a [MASK]\n"))[0].text == "a [MASK]"
    assert model.tokenize(io.StringIO("a\n"))[0].tokens == ["a"]
    assert model.score(["a\n"])[0].n_tokens == 2
