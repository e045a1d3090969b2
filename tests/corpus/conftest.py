import json
import random
from itertools import count

import pyarrow.parquet as pq
import pytest

import maskscore
from tests.support import tiny


@pytest.fixture(scope="session")
def scorer():
    module, tokenizer = tiny.make(layers=1)
    return maskscore.load(module, tokenizer=tokenizer, device="cpu", precision="exact")


def make_texts(number, seed=0):
    draw = random.Random(seed)
    return [
        f"{' '.join(draw.choices(tiny.WORDS, k=draw.randint(1, 9)))} {i}" for i in range(number)
    ]


def write_jsonl(path, texts):
    path.write_text("".join(json.dumps({"id": i, "text": t}) + "\n" for i, t in enumerate(texts)))
    return path


def read(output):
    order = [(name, "ascending") for name in ("source", "row", "start")]
    return pq.read_table(output).sort_by(order).to_pylist()


def assert_each_once(output, scorer, texts):
    rows = read(output)
    assert [row["text"] for row in rows] == texts
    assert [row["pll"] for row in rows] == pytest.approx(scorer.score(texts).pll, abs=1e-3)
    status = maskscore.corpus_status(output)
    assert (status.missing, status.texts) == ((), len(texts))


@pytest.fixture
def rows_of(scorer, tmp_path_factory):
    base, numbers = tmp_path_factory.mktemp("outputs"), count()

    def rows_of(inputs, **options):
        maskscore.score_corpus(scorer, inputs, output := base / str(next(numbers)), **options)
        return read(output)

    return rows_of
