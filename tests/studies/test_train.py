import json
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import transformers

import maskscore
from maskscore import MaskscoreError, studies
from maskscore.studies.training.sequences import Sequences
from tests.studies.conftest import plain_documents, write_records
from tests.support import oracle

SMALL = {"preset": "tiny", "length": 16, "batch": 8, "tokens": 30 * 128, "device": "cpu"}
BOOKS = [
    {"text": text, "author": ("Writer, A{}", "a{} writer")[i // 5].format(i % 5), "title": str(i)}
    for i, text in enumerate(plain_documents(10))
]


def weights(folder):
    return safetensors.torch.load_file(folder / "model.safetensors")


def held_out(folder, name):
    return [
        json.loads(line) for line in (folder / f"heldout/{name}.jsonl").read_text().splitlines()
    ]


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


def test_two_processes_share_the_budget(tmp_path):
    corpus = write_records(tmp_path / "books.jsonl", BOOKS)
    launcher = [
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command = ["-m", "maskscore", "train", "--corpus", corpus, "-o", tmp_path / "model"]
    small = [f"--{name}={value}" for name, value in SMALL.items()]
    out = subprocess.check_output([sys.executable, "-m", *launcher, *command, *small], text=True)
    (result,) = (json.loads(line) for line in out.splitlines() if line.startswith("{"))
    losses = json.loads((tmp_path / "model/_study.json").read_text())["losses"]
    assert losses[-1]["tokens"] == result["tokens"] and result["loss"] < losses[0]["loss"] - 1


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
    assert not (tmp_path / "out/heldout").exists()
    with pytest.raises(MaskscoreError, match="Two inputs would be named 'books'"):
        studies.train(["a/books.txt", "b/books.txt"], tmp_path / "other")
