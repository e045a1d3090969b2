"""Seeded samples of the texts that the options name."""

import json
import random
import re

import pytest


def required(config, option):
    return getattr(config.option, option) or pytest.skip(f"needs --{option}")


def shuffled(items):
    return random.Random(0).sample(items, len(items))


def blimp_pairs(config):
    files = sorted(required(config, "blimp").glob("*.jsonl"))
    lines = [line for file in files for line in file.read_text("utf-8-sig").splitlines() if line]
    pairs = [(row["sentence_good"], row["sentence_bad"]) for row in map(json.loads, lines)]
    return shuffled(pairs)


def blimp_sentences(config):
    """Good and bad in turn, none twice."""
    return list(dict.fromkeys(pair[i % 2] for i, pair in enumerate(blimp_pairs(config))))


def sentences(text):
    found = re.split(r"(?<=[.?!।])(?<!Mr\.)(?<!Mrs\.)\s+|(?<=[.?!][”\"])\s+", text)
    return shuffled(list(dict.fromkeys(found)))


def dialogue(prose):
    return [each for each in sentences(prose) if re.search('[“”"]', each)]


def hindi(config):
    text = " ".join(required(config, "hindi").read_text("utf-8-sig").split())
    return [each for each in sentences(text) if len(each) < 150]


def enough(tokenizer, texts, tokens):
    """The first texts that hold this many tokens between them."""
    for count, text in enumerate(texts, 1):
        if (tokens := tokens - len(tokenizer.encode([text])[0])) <= 0:
            return texts[:count]
    pytest.skip("too little text: see --prose")


def protein(config):
    (path,) = required(config, "protein").glob("*.fasta")
    return "".join(path.read_text().splitlines()[1:])
