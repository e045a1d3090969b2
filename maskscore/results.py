"""What scoring returns. Logarithms are natural."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from maskscore import display
from maskscore.arguments import check_choice
from maskscore.errors import MaskscoreError

if TYPE_CHECKING:
    import pyarrow

# One entry per token or word, where the call asked for them.
DETAILS = ("entropy", "top_ids", "top_tokens", "top_logprobs", "candidate_logprobs")


def perplexity(pll: float, count: int) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(-pll / count)) if count else math.nan


class Tokenized(NamedTuple):
    """One entry per token, without special tokens."""

    ids: np.ndarray
    tokens: list[str]
    offsets: np.ndarray  # [n, 2]
    word_ids: np.ndarray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Score(display.Shown):
    """The fields that tokens and words share."""

    text: str | None  # None for `score_ids`, as are the offsets
    masking: str
    window: int
    tokens: list[str]
    offsets: np.ndarray | None = None  # [n, 2]: characters of `text`
    logprobs: np.ndarray
    ranks: np.ndarray  # 1 is the model's first choice
    unknown: np.ndarray
    entropy: np.ndarray | None = None
    top_ids: np.ndarray | None = None  # [n, top_k]
    top_tokens: np.ndarray | None = None
    top_logprobs: np.ndarray | None = None
    candidate_logprobs: np.ndarray | None = None  # [n, candidates]

    @property
    def pll(self) -> float:
        return float(self.logprobs.sum(dtype=np.float64))

    @property
    def pseudo_perplexity(self) -> float:
        return perplexity(self.pll, len(self.tokens))

    @property
    def n_correct(self) -> int:
        return int(np.count_nonzero(self.ranks == 1))

    @property
    def accuracy(self) -> float:
        return self.n_correct / len(self.tokens) if self.tokens else math.nan

    @property
    def n_unknown(self) -> int:
        return int(np.count_nonzero(self.unknown))

    @property
    def surprisal(self) -> np.ndarray:
        """In bits."""
        return np.abs(self.logprobs) / math.log(2)

    def __repr__(self) -> str:
        unknown = f", n_unknown={self.n_unknown}" if self.n_unknown else ""
        return (
            f"{type(self).__name__}(pll={self.pll:.4f}, pseudo_perplexity="
            f"{self.pseudo_perplexity:.4g}, accuracy={self.accuracy:.3g}, "
            f"n={len(self.tokens)}{unknown})"
        )

    def _lines(self) -> Iterator[display.Line]:
        yield display.by_surprisal(self.text, self.tokens, self.offsets, self.surprisal)
        yield [display.Piece(repr(self))]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WordScore(_Score):
    """A text by word. `tokens` holds the words, and a word's rank is its worst piece's.

    The entropy, top tokens and candidates are those of its first piece.
    """

    _by_token: "TextScore"
    _firsts: np.ndarray  # each word's first token

    def _by_word(self, values: Any) -> list[Any]:
        """On demand: a list for each word of a corpus keeps the garbage collector busy."""
        return [values[start:stop] for start, stop in pairwise([*self._firsts.tolist(), None])]

    @cached_property
    def ids(self) -> list[np.ndarray]:
        return self._by_word(self._by_token.ids)

    @cached_property
    def predicted(self) -> list[np.ndarray]:
        return self._by_word(self._by_token.predicted)

    @cached_property
    def predicted_tokens(self) -> list[list[str]]:
        return self._by_word(self._by_token.predicted_tokens)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TextScore(_Score):
    """One text, with one entry per scored token."""

    ids: np.ndarray
    predicted: np.ndarray
    predicted_tokens: list[str]
    positions: np.ndarray  # among all the text's tokens
    _word_labels: np.ndarray | None = None  # None where words would mislead

    @property
    def n_tokens(self) -> int:
        return len(self.tokens)

    def words(self) -> WordScore:
        if self.text is None or self.offsets is None:
            raise MaskscoreError("words() needs the text. Call score, not score_ids.")
        if self._word_labels is None:
            raise MaskscoreError(
                "Under masking='token' the pieces of a word give each other away, so word scores "
                "are far too high. Score with words='tokenizer' or masking='word_l2r'; to sum "
                "such pieces anyway, pass both masking='token' and words=."
            )
        labels = self._word_labels
        firsts = np.flatnonzero(labels != np.concatenate([[-1], labels[:-1]]))
        offsets = self.offsets[firsts]
        offsets[:, 1] = np.maximum.reduceat(self.offsets[:, 1], firsts)
        return WordScore(
            text=self.text,
            masking=self.masking,
            window=self.window,
            tokens=[self.text[start:stop] for start, stop in zip(*offsets.T.tolist(), strict=True)],
            offsets=offsets,
            logprobs=np.add.reduceat(self.logprobs, firsts),
            ranks=np.maximum.reduceat(self.ranks, firsts),
            unknown=np.logical_or.reduceat(self.unknown, firsts),
            _by_token=self,
            _firsts=firsts,
            **{
                name: getattr(self, name)[firsts]
                for name in DETAILS
                if getattr(self, name) is not None
            },
        )


class Scores(Sequence[TextScore], display.Shown):
    """Many texts. `pll` and the counts are per text; the averages are over all tokens."""

    def __init__(self, scores: Sequence[TextScore]) -> None:
        self._scores = scores

    def __len__(self) -> int:
        return len(self._scores)

    @overload
    def __getitem__(self, index: int) -> TextScore: ...
    @overload
    def __getitem__(self, index: slice) -> "Scores": ...
    def __getitem__(self, index: int | slice) -> "TextScore | Scores":
        return Scores(self._scores[index]) if isinstance(index, slice) else self._scores[index]

    def _each(self, name: str, dtype: type) -> np.ndarray:
        return np.array([getattr(score, name) for score in self._scores], dtype)

    @cached_property
    def pll(self) -> np.ndarray:
        return self._each("pll", np.float64)

    @cached_property
    def n_tokens(self) -> np.ndarray:
        return self._each("n_tokens", np.int64)

    @cached_property
    def n_correct(self) -> np.ndarray:
        return self._each("n_correct", np.int64)

    @cached_property
    def n_unknown(self) -> np.ndarray:
        return self._each("n_unknown", np.int64)

    @property
    def pseudo_perplexity(self) -> float:
        return perplexity(self.pll.sum(), self.n_tokens.sum())

    @property
    def accuracy(self) -> float:
        return float(self.n_correct.sum() / total) if (total := self.n_tokens.sum()) else math.nan

    def to_arrow(self, by: str = "text") -> "pyarrow.Table":
        """One row per text, word or token."""
        from maskscore.tables import to_arrow

        check_choice("by", by, ("text", "word", "token"))
        return to_arrow(self, by)

    def __repr__(self) -> str:
        window = f", window={self[0].window}" if self else ""
        return (
            f"Scores(texts={len(self)}, tokens={self.n_tokens.sum()}, pseudo_perplexity="
            f"{self.pseudo_perplexity:.4g}, accuracy={self.accuracy:.3g}{window})"
        )

    def _lines(self) -> Iterator[display.Line]:
        for score in self._scores[: display.MOST_TEXTS]:
            yield next(score._lines())
        if len(self) > display.MOST_TEXTS:
            yield [display.Piece("…")]
        yield [display.Piece(repr(self))]


@dataclass(frozen=True, eq=False, repr=False)
class Fill(display.Shown):
    """What could stand in a text's blanks: a row per blank, and a column per choice, best first."""

    text: str
    offsets: np.ndarray  # [blanks, 2]
    ids: np.ndarray
    tokens: list[list[str]]  # pieces of the vocabulary, such as "Ġcapital"
    words: list[list[str]]  # the same as plain text
    logprobs: np.ndarray

    @property
    def probabilities(self) -> np.ndarray:
        return np.exp(self.logprobs)

    def _choices(self) -> list[str]:
        return [
            ", ".join(
                f"{word!r} {share:.3g}" for word, share in zip(words[:10], shares, strict=False)
            )
            for words, shares in zip(self.words, self.probabilities, strict=True)
        ]

    def __repr__(self) -> str:
        return f"Fill({'; '.join(self._choices())})"

    def _lines(self) -> Iterator[display.Line]:
        for line in (self.text, *self._choices()):
            yield [display.Piece(line)]
