"""minicons' `MaskedLMScorer` on maskscore's engine. docs/migrating.md lists the differences."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

import maskscore
from maskscore.checkpoint.automodel import from_pretrained, masked_model
from maskscore.checkpoint.fingerprint import checksum
from maskscore.errors import MaskscoreError, needing

Texts = str | Sequence[str]
Queries = tuple[str, str] | Sequence[tuple[str, str]]
_MASKINGS = {"original": "token", "within_word_l2r": "word_l2r"}


class _BadValue(MaskscoreError, ValueError):
    """minicons raises ValueError for these."""


def _mean(scores: Tensor) -> float:
    return scores.mean(0).item()


def _many(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def _pairs(queries: Any) -> list[tuple[str, str]]:
    return [queries] if isinstance(next(iter(queries), None), str) else list(queries)


def _in_common(a: list[int], b: list[int]) -> int:
    """How many ids the two begin with."""
    return next(
        (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )


def _converted(score: "maskscore.TextScore", prob: bool, base_two: bool) -> Tensor:
    if prob and base_two:
        raise _BadValue("base_two is for logarithms. Leave it out, or prob.")
    logprobs = torch.tensor(score.logprobs)
    return logprobs.exp() if prob else logprobs / math.log(2) if base_two else logprobs


class MaskedLMScorer:
    """`precision` is maskscore's. Other options go to transformers' `from_pretrained`."""

    def __init__(
        self,
        model: str | torch.nn.Module,
        device: Any = "cpu",
        tokenizer: Any = None,
        PLL_metric: str = "original",
        *,
        precision: str = "exact",
        **kwargs: Any,
    ) -> None:
        self.device, self.PLL_metric = device, PLL_metric
        self._name, self._precision, self._options = model, precision, kwargs
        if tokenizer is None and not isinstance(model, str):
            raise MaskscoreError("A model in memory needs tokenizer=.")
        if isinstance(name := model if tokenizer is None else tokenizer, str):
            own = {
                k: kwargs[k]
                for k in ("revision", "trust_remote_code")
                if k in kwargs and name == model
            }
            with needing("hf"):
                tokenizer = from_pretrained("AutoTokenizer", name, **own)
        self.tokenizer = tokenizer
        if kwargs or not isinstance(model, str):
            self.model = masked_model(model, **kwargs) if isinstance(model, str) else model
        self._loaded: tuple[str, maskscore.Model] | None = None
        self._engine()

    @cached_property
    def model(self) -> torch.nn.Module:
        """The transformers model, loaded when first asked for. Scores follow its weights."""
        return masked_model(str(self._name))

    def _engine(self) -> "maskscore.Model":
        source = vars(self).get("model", self._name)
        # Tensors' version counters miss changes made through `.data`.
        state = source if isinstance(source, str) else checksum([*source.state_dict().values()])
        if self._loaded is None or self._loaded[0] != state:
            device = None if self.device == "auto" else self.device
            loaded = maskscore.load(
                source,
                device=device,
                precision=self._precision,
                tokenizer=self.tokenizer,
            )
            self._loaded = state, loaded
        return self._loaded[1]

    def _encode(self, text: str) -> Any:
        return self.tokenizer(text, add_special_tokens=False, verbose=False)

    def _masking(self, metric: str | None) -> str:
        if (metric := metric or self.PLL_metric) not in _MASKINGS:
            raise _BadValue(f"PLL_metric must be one of {', '.join(_MASKINGS)}, not {metric!r}.")
        return _MASKINGS[metric]

    def _score(
        self, encodings: list[Any], parts: list[range] | None, metric: str | None, **options: Any
    ) -> "maskscore.Scores":
        """Special tokens that a text spells out are context, as they are to minicons."""
        engine, masking = self._engine(), self._masking(metric)
        ids = [encoding["input_ids"] for encoding in encodings]
        parts = parts or [range(len(own)) for own in ids]
        passed = self.tokenizer.cls_token_id, self.tokenizer.sep_token_id
        positions = [
            [i for i in part if own[i] not in passed] for own, part in zip(ids, parts, strict=True)
        ]
        if masking == "word_l2r":
            if not self.tokenizer.is_fast:
                raise _BadValue("within_word_l2r needs a fast tokenizer, which knows the words.")
            # What follows the scored part stays in view, even within a word.
            options["word_ids"] = [
                [word if i < part.stop else -1 for i, word in enumerate(encoding.word_ids())]
                for encoding, part in zip(encodings, parts, strict=True)
            ]
        options |= {"masking": masking, "window": engine.max_window, "progress": False}
        return engine.score_ids(ids, positions, **options)

    def sequence_score(
        self,
        batch: Texts,
        reduction: Callable[[Tensor], Any] = _mean,
        prob: bool = False,
        base_two: bool = False,
        PLL_metric: str | None = None,
    ) -> list[Any]:
        scores = self._score([*map(self._encode, _many(batch))], None, PLL_metric)
        return [reduction(_converted(score, prob, base_two)) for score in scores]

    def token_score(
        self,
        batch: Texts,
        surprisal: bool = False,
        prob: bool = False,
        base_two: bool = False,
        rank: bool = False,
        PLL_metric: str | None = None,
    ) -> list[list[tuple]]:
        if surprisal and prob:
            raise _BadValue("Ask for surprisal or for prob, not both.")
        found = []
        for score in self._score([*map(self._encode, _many(batch))], None, PLL_metric):
            tokens = [self.tokenizer.decode([each]).strip() for each in score.ids.tolist()]
            values = _converted(score, prob, base_two) * (-1 if surprisal else 1)
            columns = [tokens, values.tolist(), score.ranks.tolist()]
            found.append(list(zip(*columns[: 3 if rank else 2], strict=True)))
        return found

    def conditional_score(
        self,
        prefix: Texts,
        stimuli: Texts,
        suffix: Texts | None = None,
        separator: str = " ",
        reduction: Callable[[Tensor], Any] = _mean,
        prob: bool = False,
        base_two: bool = False,
        PLL_metric: str | None = None,
    ) -> list[Any]:
        columns = [_many(each) for each in (prefix, stimuli, suffix) if each is not None]
        if len({len(column) for column in columns}) > 1:
            raise _BadValue("prefix, stimuli and suffix need the same number of entries.")
        encodings, parts = [], []
        for pieces in zip(*columns, strict=True):
            encodings.append(whole := self._encode(separator.join(pieces)))
            before, through = (
                self._encode(separator.join(pieces[:n]))["input_ids"] for n in (1, 2)
            )
            start, stop = (_in_common(ids, whole["input_ids"]) for ids in (before, through))
            # A token that runs on into the suffix still holds some of the stimulus.
            parts.append(range(start, min(stop + (stop < len(through)), len(whole["input_ids"]))))
        scores = self._score(encodings, parts, PLL_metric)
        return [reduction(_converted(score, prob, base_two)) for score in scores]

    def _find(self, encoding: Any, word: str, index: int, is_whole: bool) -> range:
        ids = encoding["input_ids"]
        for spelling in (word, f" {word}"):
            wanted = self._encode(spelling)["input_ids"]
            starts = [i for i in range(len(ids)) if wanted and ids[i : i + len(wanted)] == wanted]
            places = [range(start, start + len(wanted)) for start in starts]
            if is_whole and self.tokenizer.is_fast:  # and then the last, as minicons takes it
                words = encoding.word_ids()
                places = [
                    p
                    for p in places[::-1]
                    if words.count(words[p[0]]) == len(p) and words[p[0]] == words[p[-1]]
                ]
            if places:
                return places[0]
        raise _BadValue(f"Item {index}: {word!r} is not a word of its sentence.")

    def cloze(
        self, sentence_words: Queries, PLL_metric: str | None = None, probs: bool = False
    ) -> list[float]:
        queries, is_whole = _pairs(sentence_words), self._masking(PLL_metric) == "word_l2r"
        encodings = [self._encode(sentence) for sentence, _ in queries]
        parts = [self._find(encodings[i], word, i, is_whole) for i, (_, word) in enumerate(queries)]
        plls = self._score(encodings, parts, PLL_metric).pll.tolist()
        return [math.exp(pll) for pll in plls] if probs else plls

    def cloze_distribution(self, queries: Queries) -> Tensor:
        """[queries, vocabulary]: log-probabilities, with one mask in the word's first place."""
        encodings, parts, mask = [], [], self.tokenizer.mask_token
        for index, (sentence, word) in enumerate(_pairs(queries)):
            found = re.search(rf"(?<!\w){re.escape(word)}(?!\w)", sentence)
            if not (word and found):
                raise _BadValue(f"Item {index}: {word!r} is not a word of its sentence.")
            through = sentence[: found.start()] + mask
            encodings.append(self._encode(through + sentence[found.end() :]))
            stop = len(self._encode(through)["input_ids"])
            parts.append(range(stop - 1, stop))
        if not encodings:
            return torch.tensor([])
        every = range(self._engine().vocabulary_size)
        scores = self._score(encodings, parts, "original", candidates=every)
        return torch.cat([torch.tensor(score.candidate_logprobs) for score in scores])
