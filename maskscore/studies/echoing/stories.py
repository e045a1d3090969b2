"""Stories as segments, with the continuations and judgements that each needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import PurePath
from typing import Any

from maskscore.corpus import splitting
from maskscore.corpus.documents import Reader
from maskscore.errors import MaskscoreError
from maskscore.studies import typography
from maskscore.studies.corpora import Tally
from maskscore.studies.echoing.questions import Continuation

_MOST_SEGMENTS = 200  # already 400,000 judgements
_TOKENS_PER_CHARACTER = 0.3
_FEWEST_TOKENS = 128  # a writer spends many on setting the scene


@dataclass(frozen=True)
class Story:
    group: str
    title: str
    prompt: str
    segments: list[str]

    def continuations(
        self, draws: int, max_tokens: int, seed: int
    ) -> Iterator[tuple[int, Continuation]]:
        """Each with the number of segments in its prefix, and about as long as the rest."""
        lengths = list(accumulate(map(len, reversed(self.segments))))[::-1]
        for count, left in enumerate(lengths):
            tokens = min(max(round(left * _TOKENS_PER_CHARACTER), _FEWEST_TOKENS), max_tokens)
            for draw in range(draws):
                yield (
                    count,
                    Continuation(self.prompt, " ".join(self.segments[:count]), tokens, draw, seed),
                )


def read_stories(
    corpora: dict[str, Any], reader: Reader, prompt: str, group: str | None, words: int
) -> list[Story]:
    stories = []
    for name, inputs in corpora.items():
        for story in Tally(
            name, reader.documents(inputs, ["title", "prompt", *filter(None, [group])])
        ):
            # Folded, or typography would tell human stories from generated ones.
            text, where = typography.fold(story.text), f"{story.source}, row {story.row},"
            spans = list(splitting.passages(text, (0, len(text)), "en", words))
            if not 0 < len(spans) <= _MOST_SEGMENTS:
                raise MaskscoreError(
                    f"{where} has {len(spans):,} segments, and a story can have 1 to "
                    f"{_MOST_SEGMENTS}: the work grows with their square. Score a chapter."
                )
            if (own := story.columns[group] if group else name) is None:
                raise MaskscoreError(f"{where} has nothing in {group!r}. Mend it.")
            title = story.columns["title"] or f"{PurePath(story.source).name}, row {story.row}"
            segments = [splitting.tidy(text[start:end]) for start, end in spans]
            stories.append(Story(own, title, story.columns["prompt"] or prompt, segments))
    return stories
