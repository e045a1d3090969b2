"""Families beyond BERT on our own encoder, and everything else through transformers."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import maskscore
from maskscore import MaskscoreError
from maskscore.engine.plan import MASKINGS
from maskscore.ops.cpu import instruction_set
from maskscore.promises import PROMISES
from tests.support import oracle, tiny
from tests.support.candidates import try_only
from tests.test_loading import edit

TEXT = " ".join(tiny.TEXTS * 3)  # longer than a window
RESIDUES = ["<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERTIDPKQNFYMHWC", "<null_1>", "<mask>"]
STRETCHED = {"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0}


def saved(pair, folder):
    for part in pair:
        part.save_pretrained(folder)
    return folder


def assert_right(model, pair, text=TEXT, masking="token"):
    expected = oracle.logprobs(*pair, text, masking, model.max_window)
    score = model.score(text, masking=masking, window=model.max_window)
    np.testing.assert_allclose(score.logprobs, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "settings", "is_native"),
    [
        ("camembert", {"max_position_embeddings": 42}, True),
        ("albert", {"num_hidden_layers": 5, "num_hidden_groups": 2, "inner_group_num": 2}, True),
        ("esm", {"token_dropout": False, "rope_theta": 50.0, "num_hidden_layers": 1}, True),
        (
            "modernbert",
            dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), True),
            True,
        ),
        (
            "modernbert",
            {"decoder_bias": False, "tie_word_embeddings": False, "num_hidden_layers": 2},
            True,
        ),
        ("modernbert", {"rope_parameters": {"full_attention": STRETCHED}}, False),
        ("modernbert", {"classifier_activation": "silu"}, False),
        ("bert", {"hidden_act": "silu"}, False),
        (
            "esm",
            {
                "position_embedding_type": "absolute",
                "emb_layer_norm_before": True,
                "pad_token_id": 0,
            },
            False,
        ),
        ("electra", {"embedding_size": 20}, False),
        ("deberta-v2", {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}, False),
        ("mpnet", {}, False),
        ("big_bird", {"block_size": 2, "num_random_blocks": 1}, False),
    ],
)
def test_no_setting_is_ignored(tmp_path, device, family, settings, is_native):
    pair = tiny.make(family, **settings)
    for options in ({"source": saved(pair, tmp_path)}, {"source": pair[0], "tokenizer": pair[1]}):
        model = maskscore.load(**options, device=device, precision="exact")
        assert ("transformers" not in model.backend.kernels) == is_native
        assert_right(model, pair)


@pytest.mark.parametrize("skips_rows", [True, False])
def test_every_verb_through_transformers(device, skips_rows):
    pair = tiny.make(hidden_act="silu")
    model = maskscore.load(pair[0], tokenizer=pair[1], device=device)
    method, rows = model._engine.ladder.usual, []
    assert method.network.skips_rows and not pair[0].training
    copy = pickle.loads(pickle.dumps(model))
    method.network.skips_rows = skips_rows
    method.network._module.cls.register_forward_hook(lambda m, x, y: rows.append(y[..., 0].numel()))
    for masking in MASKINGS:
        assert_right(model, pair, masking=masking)
    assert max(rows) <= (method.budget.rows // 10 if skips_rows else method.budget.rows)
    assert model.score(tiny.TEXTS).pll == pytest.approx(
        [copy.score(t).pll for t in tiny.TEXTS], abs=1e-3
    )
    ids = pair[1]("the [MASK]").input_ids
    assert model.fill("the [MASK]").ids[0, 0] == oracle.predict(pair[0], [ids], [2]).argmax()
    assert model.sample(2, length=4, seed=0).texts == copy.sample(2, length=4, seed=0).texts

    with torch.no_grad():
        pair[0].cls.predictions.bias[9] += 1
    assert model.fingerprint == copy.fingerprint
    model.refresh()
    assert model.fingerprint != copy.fingerprint
    assert_right(model, pair)


def test_remote_code_runs_only_when_trusted(cli, folder, tmp_path):
    (folder / "own.py").write_text(
        f"import pathlib, transformers\npathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
        "class OwnModel(transformers.BertForMaskedLM):\n    pass\n"
    )
    edit(folder / "config.json", auto_map={"AutoModelForMaskedLM": "own.OwnModel"})
    assert "--trust-remote-code" in cli("score", "-t", "a", "-m", folder)[2]
    assert not (tmp_path / "ran").exists()
    # In a process of its own, since transformers would go on using that class for every BERT.
    command = ["-m", "maskscore", "score", "-t", "a", "-m", folder, "--trust-remote-code"]
    environment = os.environ | {"HF_MODULES_CACHE": str(tmp_path / "code")}
    assert (
        json.loads(subprocess.check_output([sys.executable, *command], env=environment))["pll"] < 0
    )
    assert (tmp_path / "ran").exists()


def test_a_model_in_training_through_transformers(tmp_path):
    pair = tiny.make(hidden_act="silu")
    module = transformers.AutoModelForMaskedLM.from_pretrained(saved(pair, tmp_path))
    module.enable_input_require_grads()
    module._original_forward = module.forward  # as accelerate wraps it
    module.forward = torch.autocast("cpu")(module.forward)
    assert_right(pickle.loads(pickle.dumps(maskscore.load(module, device="cpu"))), pair)

    pair[0].base_model.save_pretrained(tmp_path)
    for source in (tmp_path, transformers.AutoModelForMaskedLM.from_pretrained(tmp_path)):
        with pytest.raises(MaskscoreError, match="no trained masked-LM head"):
            maskscore.load(source)


def test_a_tokenizers_own_code_is_not_passed_over(folder):
    edit(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.Own", None]})
    with pytest.raises(MaskscoreError, match="trust_remote_code"):
        maskscore.load(folder)


def test_without_transformers_the_error_names_the_extra(folder, monkeypatch):
    edit(folder / "config.json", hidden_act="silu")
    monkeypatch.setitem(sys.modules, "transformers.models.auto.modeling_auto", None)
    with pytest.raises(MaskscoreError, match=r"hidden_act 'silu'.*maskscore\[hf\]"):
        maskscore.load(folder)


@pytest.mark.filterwarnings("ignore::maskscore.MaskscoreWarning")
def test_a_protein_tokenizer(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(RESIDUES))
    tokenizer = transformers.EsmTokenizer(tmp_path / "vocab.txt")
    pair = tiny.make_model("esm", tokenizer), tokenizer
    for model in (
        maskscore.load(saved(pair, tmp_path), precision="exact"),
        maskscore.load(pair[0], tokenizer=tokenizer, precision="exact"),
    ):
        for text in ("MKT AY\nIAK", "MjjK?<null_1>"):
            assert_right(model, pair, text, "word_l2r")
        assert not {0, 1, 2, 25} & set(model.score("M<mask><pad><eos><cls>").ids)
        assert model.sample(1, template="MK[MASK]T", seed=0).texts[0].startswith("MK")


@pytest.mark.filterwarnings("ignore::maskscore.MaskscoreWarning")
def test_a_tokenizer_written_in_python(bert, tmp_path):
    bert[1].backend_tokenizer.model.save(str(tmp_path))
    slow = transformers.BertJapaneseTokenizer(tmp_path / "vocab.txt", do_lower_case=True)
    model = pickle.loads(pickle.dumps(maskscore.load(bert[0], tokenizer=slow, precision="exact")))
    assert_right(model, bert)
    assert model.score("the cabinet.", masking="word").words().tokens == ["the", "cabinet."]
    assert slow.mask_token_id not in model.score("a [MASK]").ids


@pytest.mark.parametrize("activation", ["gelu", "silu"], ids=["ours", "transformers"])
def test_the_default_window_is_within_the_reach_of_local_attention(activation):
    def load(**settings):
        pair = tiny.make("modernbert", classifier_activation=activation, **settings)
        return pair, maskscore.load(pair[0], tokenizer=pair[1], precision="exact")

    pair, model = load(local_attention=20)
    assert (model.default_window, model.max_window) == (11, tiny.LIMIT)
    expected = oracle.logprobs(*pair, TEXT, window=11)
    np.testing.assert_allclose(model.score(TEXT).logprobs, expected, atol=1e-4)
    found = model.fill(TEXT.replace("table", "[MASK]", 1), candidates=["table"])
    assert found.logprobs[0, 0] == pytest.approx(expected[10], abs=1e-4)
    assert load(global_attn_every_n_layers=1)[1].default_window == tiny.LIMIT


def test_local_attention_over_a_long_window_runs_in_fp32():
    pair = tiny.make("modernbert", width=256, heads=4)
    model, exact = (
        maskscore.load(pair[0], tokenizer=pair[1], device="cpu", precision=p)
        for p in ("fast", "exact")
    )
    texts = [TEXT, "the keys", "a", tiny.TEXTS[0]]
    scores = (each.score(texts, window=tiny.LIMIT) for each in (model, exact))
    errors = [a.logprobs - b.logprobs for a, b in zip(*scores, strict=True)]
    assert np.abs(np.concatenate(errors[::3])).max() < 1e-5
    assert PROMISES["fast"].is_kept(np.concatenate(errors[1:3]))
    assert model.backend.arithmetic in ("fp32", "int16, and past 6 tokens fp32")
    assert model.sample(2, seed=0, sweeps=2).texts == exact.sample(2, seed=0, sweeps=2).texts


@pytest.mark.parametrize(
    ("family", "precision"), [("albert", "fast"), ("esm", "standard"), ("esm", "fast")]
)
def test_deltas_with_shared_layers_and_a_stream(monkeypatch, family, precision):
    pair = tiny.make(family, width=256, heads=4)
    try_only(monkeypatch, lambda row: row.arithmetic.deltas)
    model = maskscore.load(pair[0], tokenizer=pair[1], device="cpu", precision=precision)
    assert PROMISES[precision].is_kept(
        model.score(TEXT).logprobs - oracle.logprobs(*pair, TEXT, window=tiny.LIMIT)
    )
    assert ("deltas" in model.backend.arithmetic) == ("int16" in instruction_set()[1].formats)
