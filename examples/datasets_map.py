"""Adds a column of scores to a Hugging Face dataset.

python examples/datasets_map.py google-bert/bert-base-uncased
"""

import sys

from datasets import Dataset

import maskscore


def with_pll(dataset: Dataset, model: maskscore.Model) -> Dataset:
    return dataset.map(
        lambda batch: {"pll": model.score(batch["text"], progress=False).pll},
        batched=True,
        # datasets caches by the model's name alone, and would miss new weights in the same folder.
        load_from_cache_file=False,
    )


if __name__ == "__main__":
    texts = Dataset.from_dict({"text": ["The keys are here.", "The keys is here."]})
    print(with_pll(texts, maskscore.load(sys.argv[1])).to_list())
