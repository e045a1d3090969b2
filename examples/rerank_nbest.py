"""Picks the best of a speech recogniser's hypotheses, by its own score plus half the PLL.

python examples/rerank_nbest.py google-bert/bert-base-uncased
"""

import sys

import maskscore
from maskscore import studies

HYPOTHESES = [
    {"utterance": "a", "text": "she red the letter twice.", "acoustic": -3.1},
    {"utterance": "a", "text": "she read the letter twice.", "acoustic": -3.4},
    {"utterance": "b", "text": "the whether is fine today.", "acoustic": -2.0},
    {"utterance": "b", "text": "the weather is fine today.", "acoustic": -2.2},
]

if __name__ == "__main__":
    model = maskscore.load(sys.argv[1])
    ranked = studies.rerank(model, HYPOTHESES, "utterance", prior="acoustic", weight=0.5)
    for row in ranked.to_pylist():
        if row["rank"] == 1:
            print(row["group"], row["text"])
