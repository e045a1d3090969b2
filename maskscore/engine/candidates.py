"""Candidates are text, and a text's tokens depend on its place: "Ġare" after a space, or "are"."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from maskscore.checkpoint.tokenizer import Tokenizer
from maskscore.engine import inputs
from maskscore.engine.blanks import Blanks
from maskscore.errors import MaskscoreError

MISSING = -1
_MARKED_PIECE = re.compile(r"(##|Ġ|▁)\w")


@dataclass(frozen=True)
class Candidates:
    given: list[str | int]
    # [2, candidates]: the id where it is joined to what comes before, and after a space.
    # MISSING where it is not one known token.
    forms: np.ndarray
    tokenizer: Tokenizer

    @cached_property
    def ids(self) -> np.ndarray:
        """All that the model must be asked for, sorted."""
        return np.unique(self.forms[self.forms != MISSING])

    def place(self, is_spaced: np.ndarray, logprobs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[places, candidates]: ids, and log-probabilities from those of `ids`. NaN if MISSING."""
        ids = self.forms[is_spaced.astype(np.intp)]
        found = np.take_along_axis(logprobs, self.ids.searchsorted(ids), 1)
        found[ids == MISSING] = np.nan
        return ids, found

    def check_fit(self, blanks: Blanks) -> None:
        """Refuses a candidate that is not one known token in one of these blanks."""
        missing = self.forms[blanks.is_spaced.astype(np.intp)] == MISSING
        if missing.any():
            blank, index = np.argwhere(missing)[0]
            sequence = blanks.scored_starts.searchsorted(blank, "right") - 1
            text = (blanks.texts or [])[sequence // len(self.fillers[0])]
            raise self.refusal(index, blanks.is_spaced[blank], f"in {text!r:.60}")

    def refusal(self, index: int, is_spaced: bool, where: str) -> MaskscoreError:
        text = str(self.given[index])
        pieces = [self.tokenizer.pieces[each] for each in _ids(text, is_spaced, self.tokenizer)[:8]]
        return MaskscoreError(
            f"candidates[{index}], {text!r:.40}, is {pieces} {where}, and must be one known "
            "token. Score whole texts to compare it, or name a piece by its id."
        )

    @cached_property
    def fillers(self) -> tuple[list[str | None], np.ndarray]:
        """A candidate for each effect that they have on the next token, and each one's number."""
        tokenizer, by_effect = self.tokenizer, dict[bool | None, str | None]()
        effects = []
        for each in self.given:
            effect, text = None, None
            if isinstance(each, str) and not _names_piece(each, tokenizer):
                text = each[-1]
                effect = tokenizer.is_spaced(tokenizer.ids_after(text, tokenizer.stand_in)[0])
            by_effect.setdefault(effect, text)
            effects.append(list(by_effect).index(effect))
        return list(by_effect.values()) or [None], np.array(effects, np.intp)


def _names_piece(text: str, tokenizer: Tokenizer) -> bool:
    """A special token, or a piece with its mark, such as "##ing"."""
    own = tokenizer.ids.get(text)
    return own is not None and (own in tokenizer.special_ids or bool(_MARKED_PIECE.match(text)))


def _ids(text: str, is_spaced: bool, tokenizer: Tokenizer) -> list[int]:
    word = tokenizer.stand_in
    if _names_piece(text, tokenizer):
        return [tokenizer.ids[text]]
    if not is_spaced:
        return tokenizer.ids_after(word, text)
    # To some tokenizers a space is always a token by itself. It is then part of the context.
    space = tokenizer.ids_after(word, f" {word}")[:-1]
    return tokenizer.ids_after(word, f" {text.removeprefix(' ')}")[len(space) :]


def check_candidates(candidates: Any, tokenizer: Tokenizer, vocabulary: int) -> Candidates:
    """Each is an id, or a text that is one known token in some place."""
    expected = "a list of tokens or ids"
    given = list(inputs.ordered("candidates", candidates, expected))
    numbers = [0 if isinstance(each, str) else each for each in given]
    forms = np.tile(inputs.check_integers("candidates", numbers, expected), (2, 1))
    inputs.check_range("candidates", forms[0], vocabulary, "the vocabulary")
    for index, text in enumerate(given):
        if isinstance(text, str):
            inputs.check_unicode(f"candidates[{index}]", text)
            for is_spaced in (False, True):
                ids = _ids(text, is_spaced, tokenizer) if text else []
                is_known = len(ids) == 1 and ids[0] < vocabulary
                is_known &= ids != [tokenizer.unknown_id] or _names_piece(text, tokenizer)
                forms[int(is_spaced), index] = ids[0] if is_known else MISSING
    found = Candidates(given, forms, tokenizer)
    if (nowhere := (forms == MISSING).all(0)).any():
        raise found.refusal(int(nowhere.argmax()), True, "to this model")
    return found
