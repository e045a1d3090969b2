"""A check that an audit tool might run: which words of a text does the model least expect?

python examples/inside_a_tool.py google-bert/bert-base-uncased
"""

import sys

import maskscore


def surprising_words(model: maskscore.Model, texts: list[str], count: int = 2) -> list[list[str]]:
    found = []
    for score in model.score(texts, words="whitespace", progress=False):
        words = score.words()
        found.append([words.tokens[index] for index in words.logprobs.argsort()[:count]])
    return found


if __name__ == "__main__":
    try:
        model = maskscore.load(sys.argv[1])  # once; threads can share it
        print(surprising_words(model, ["She stirred her tea with a silver bicycle."]))
    except maskscore.MaskscoreError as error:  # its message is fit to show to a user
        sys.exit(str(error))
