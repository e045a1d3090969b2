import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers

import maskscore
from maskscore import MaskscoreError, studies
from maskscore.studies.training import loop
from maskscore.studies.training.sequences import Sequences
from tests.studies.conftest import plain_documents, write_records
from tests.support import oracle, tiny

SMALL = {"preset": "tiny", "length": 16, "batch": 8, "tokens": 30 * 128, "device": "cpu"}
BOOKS = [
    {"text": text, "author": ("Writer, A{}", "a{} writer")[i // 5].format(i % 5), "title": str(i)}
    for i, text in enumerate(plain_documents(10))
]


def weights(folder):
    return safetensors.torch.load_file(folder / "model.safetensors")


def held_out(folder, name):
    lines = Path(f"{folder}-heldout", f"{name}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def folders_with_text(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.parent.name for path in files if b"The miller " in path.read_bytes()}


def losses(folder):
    return [each["loss"] for each in json.loads((folder / "_study.json").read_text())["losses"]]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return studies.train({"books": BOOKS}, tmp_path_factory.mktemp("model"), **SMALL)


def test_the_result_is_an_ordinary_folder(trained):
    module = transformers.AutoModelForMaskedLM.from_pretrained(trained.path).eval()
    tokenizer, text = (
        transformers.AutoTokenizer.from_pretrained(trained.path),
        "The judge saw Oslo.",
    )
    model = maskscore.load(trained.path, precision="exact")
    expected = oracle.logprobs(module, tokenizer, text)
    assert model.score(text).logprobs == pytest.approx(expected, abs=1e-4)
    assert "transformers" not in model.backend.kernels
    assert (trained.tokens, model.max_window) == (SMALL["tokens"], 16)
    assert not (trained.path / "_work").exists()


def test_an_author_is_held_out_whole_and_alike_in_a_pair(trained, tmp_path):
    held = held_out(trained.path, "books")
    assert len(held) == 2 and int(held[1]["title"]) - int(held[0]["title"]) == 5
    others = [{"text": held[0]["text"]}, {"text": "Zebra " * 99, "author": held[0]["author"]}]
    others += [{"text": text} for text in plain_documents(9, seed=1)]
    full = studies.train({"more": others, "books": BOOKS}, tmp_path, **SMALL)
    assert held_out(tmp_path, "books") == held
    assert "zebra" not in (tmp_path / "tokenizer.json").read_text()
    assert full.corpus_tokens <= trained.corpus_tokens * 17 / 8  # without the copy


def test_a_stopped_run_resumes_to_the_same_weights(trained, tmp_path):
    steps = []

    def stop_once(tokens):
        steps.append(tokens)
        if len(steps) == 15:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        studies.train({"books": BOOKS}, tmp_path, progress=stop_once, **SMALL)
    (tmp_path / "_work/steps/checkpoint-20").mkdir()  # as if killed while saving
    with pytest.raises(MaskscoreError, match="seed was 0 and is now 1"):
        studies.train({"books": BOOKS}, tmp_path, seed=1, **SMALL)
    with pytest.raises(MaskscoreError, match="other corpora"):
        studies.train({"books": BOOKS[1:]}, tmp_path, **SMALL)
    for _ in range(2):
        studies.train({"books": BOOKS}, tmp_path, progress=stop_once, **SMALL)
        assert len(steps) == 15 + 20
    torch.testing.assert_close(weights(tmp_path), weights(trained.path), rtol=0, atol=0)


@pytest.mark.parametrize("option", ["--from", "--tokenizer"])
def test_a_given_checkpoint_or_vocabulary(cli, folder, tmp_path, option):
    corpus = write_records(tmp_path / "books.jsonl", BOOKS)
    small = [f"--{name}={value}" for name, value in SMALL.items()]
    code, out, _ = cli("train", "--corpus", corpus, option, folder, "-o", tmp_path / "new", *small)
    assert code == 0 and json.loads(out)["held_out"] == {"books": 2}
    old, new = (
        maskscore.load(each).score(BOOKS[0]["text"][:40]) for each in (folder, tmp_path / "new")
    )
    assert new.tokens == old.tokens and new.pll > old.pll


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_accumulation_changes_neither_loss_nor_gradients(family, tmp_path, monkeypatch):
    model, tokenizer = tiny.make(family, layers=1)
    rates = (k for k, v in model.config.to_dict().items() if "dropout" in k and type(v) is float)
    model.config.update(dict.fromkeys(rates, 0.0))
    model.save_pretrained(tmp_path / "start"), tokenizer.save_pretrained(tmp_path / "start")
    logged = []
    monkeypatch.setattr(loop, "cpu_has_bf16", lambda: False)
    monkeypatch.setattr(loop._Watcher, "on_log", lambda *_, logs, **more: logged.append(logs))
    for tokens in (128, 32):
        monkeypatch.setattr(loop, "_TOKENS_AT_ONCE", tokens)
        options = SMALL | {"tokens": 128, "checkpoint": tmp_path / "start"}
        studies.train({"books": BOOKS}, tmp_path / str(tokens), **options)
    whole, in_four = ((each["loss"], each["grad_norm"]) for each in logged if "loss" in each)
    assert in_four == pytest.approx(whole, rel=1e-3)


def test_the_held_out_loss_is_of_unseen_text(tmp_path):
    odd = [{"text": letter * 3 + f" {letter}{letter}" * 200} for letter in "qz"]
    corpora = {"books": BOOKS, "odd": odd, "scraps": [{"text": "a"}, {"text": "b"}]}
    found = studies.train(corpora, tmp_path / "model", **SMALL)
    assert found.held_out_loss["books"] == pytest.approx(found.loss, abs=0.7)
    assert found.held_out_loss["odd"] > found.loss + 1 and found.held_out_loss["scraps"] is None


def test_a_model_folder_holds_none_of_the_corpus(tmp_path):
    found = studies.train({"books": BOOKS}, tmp_path / "model", **SMALL)
    with pytest.raises(MaskscoreError, match="other corpora"):
        studies.train({"books": BOOKS[1:]}, tmp_path / "model", **SMALL)
    assert folders_with_text(tmp_path) == {"model-heldout"} == {found.holdout_dir.name}

    before = held_out(found.path, "books")
    shutil.rmtree(found.path)
    studies.train({"books": BOOKS}, found.path, seed=2, **SMALL)
    assert held_out(found.path, "books") != before


def test_held_out_text_replaces_no_other_file(trained, tmp_path):
    corpus = write_records(tmp_path / "books.jsonl", BOOKS)
    for taken in (tmp_path, trained.holdout_dir):
        before = (taken / "books.jsonl").read_bytes()
        with pytest.raises(MaskscoreError, match="holds other text"):
            studies.train(corpus, tmp_path / "model", holdout_dir=taken, seed=2, **SMALL)
        assert (taken / "books.jsonl").read_bytes() == before


@pytest.mark.parametrize("stays", [False, True])
def test_a_folder_with_held_out_text_inside_resumes(trained, tmp_path, stays):
    old = Path(shutil.copytree(trained.path, tmp_path / "old"))
    (old / "heldout").mkdir()
    shutil.copy(trained.holdout_dir / "books.jsonl", old / "heldout")
    record = json.loads((old / "_study.json").read_text())
    del record["held_out_loss"]
    (old / "_study.json").write_text(json.dumps(record))
    found = studies.train(
        {"books": BOOKS}, old, holdout_dir=old / "heldout" if stays else None, **SMALL
    )
    assert (found.loss, found.held_out_loss) == (trained.loss, trained.held_out_loss)
    assert folders_with_text(tmp_path) == {"heldout" if stays else "old-heldout"}


def test_two_processes_share_the_budget(folder, tmp_path):
    corpus = write_records(tmp_path / "books.jsonl", BOOKS)
    launcher = [
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command = ["-m", "maskscore", "train", "--corpus", corpus, "--from", folder]
    command += ["-o", tmp_path / "pair"]
    small = [f"--{name}={value}" for name, value in SMALL.items()]
    out = subprocess.check_output([sys.executable, "-m", *launcher, *command, *small], text=True)
    (result,) = (json.loads(line) for line in out.splitlines() if line.startswith("{"))
    alone = studies.train(corpus, tmp_path / "alone", checkpoint=folder, **SMALL)
    assert result["tokens"] == alone.tokens
    assert sum(losses(tmp_path / "pair")) == pytest.approx(sum(losses(alone.path)), rel=0.02)
    assert result["held_out_loss"] == pytest.approx(alone.held_out_loss, rel=0.02)


@pytest.mark.parametrize("count", [1, 7, 40, 333])
def test_a_budget_spreads_evenly_over_the_text(bert, tmp_path, count):
    torch.arange(10, 510, dtype=torch.int32).numpy().tofile(tmp_path / "ids")
    sequences = Sequences(tmp_path / "ids", bert[1], 9, count)
    ids, labels = (
        torch.tensor([sequences[i][name] for i in range(count)]) for name in sequences[0]
    )
    assert ((labels >= 0).sum(1) == 2).all()
    uses = torch.where(labels < 0, ids, labels)[:, 1:-1].flatten().bincount(minlength=510)[10:]
    assert uses.max() - uses.min() <= 2 and abs(uses[:250].sum() - uses[250:].sum()) <= 14


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        (BOOKS[:1], {}, "none can be held out"),
        ([{"text": " "}], {}, "holds no text"),
        ([{"text": "a"}, {"text": None}], {}, "row 1, has null"),
        ([{"text": "a"}], {"holdout": 0}, "fewer than one sequence"),
        (BOOKS, {"tokens": 5}, "tokens must be"),
        (BOOKS, {"checkpoint": "a", "tokenizer": "b"}, "Leave one out"),
    ],
)
def test_mistakes(tmp_path, corpus, options, message):
    with pytest.raises(MaskscoreError, match=message):
        studies.train({"books": corpus}, tmp_path, **SMALL | options)


def test_another_folder_is_left_alone(folder):
    before = sorted(folder.iterdir())
    with pytest.raises(MaskscoreError, match="Choose another folder"):
        studies.train({"books": BOOKS}, folder, **SMALL)
    assert sorted(folder.iterdir()) == before


def test_a_failed_start_binds_nothing_and_the_output_is_no_input(tmp_path):
    write_records(tmp_path / "books.jsonl", BOOKS)
    with pytest.raises(MaskscoreError, match="fewer than one sequence"):
        studies.train(tmp_path, tmp_path / "out", **SMALL | {"length": 4000, "tokens": 32000})
    studies.train(tmp_path, tmp_path / "out", holdout=0, **SMALL)
    assert not list(tmp_path.glob("out*/**/*.jsonl"))
    with pytest.raises(MaskscoreError, match="Two inputs would be named 'books'"):
        studies.train(["a/books.txt", "b/books.txt"], tmp_path / "other")
