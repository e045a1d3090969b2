import json
import random

import pytest

import maskscore
from maskscore import studies
from tests.studies.chat_server import KEY, OPTIONS, STORY, serving
from tests.support import tiny

SUBJECTS = ("miller", "judge", "sailor", "widow", "clerk", "farmer", "doctor", "child")
VERBS = ("saw", "found", "left", "sold", "painted", "carried")
OBJECTS = ("boat", "lamp", "horse", "letter", "coat", "basket", "clock")


def plain_sentence(draw):
    return f"The {draw.choice(SUBJECTS)} {draw.choice(VERBS)} the {draw.choice(OBJECTS)}."


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def plain_documents(count, sentences=40, seed=0):
    draw = random.Random(seed)
    return [" ".join(plain_sentence(draw) for _ in range(sentences)) for _ in range(count)]


@pytest.fixture(scope="session")
def two_models():
    """With different vocabularies."""
    pairs = tiny.make("bert", layers=1), tiny.make("roberta", layers=1)
    return [maskscore.load(m, tokenizer=t, device="cpu", precision="exact") for m, t in pairs]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    with serving() as server:
        yield server


@pytest.fixture
def run(server, tmp_path):
    def run(**options):
        corpus = {"mine": [{"text": STORY}]}
        return studies.echoes(
            corpus,
            tmp_path / "out",
            server=server.url,
            **OPTIONS | {"api_key_env": "MY_KEY"} | options,
        )

    return run
