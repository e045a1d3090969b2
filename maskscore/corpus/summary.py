"""A corpus run's figures."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from maskscore.averages import perplexity


class Totals(NamedTuple):
    texts: int = 0
    tokens: int = 0
    pll: float = 0.0
    n_correct: int = 0
    n_unknown: int = 0
    skipped: int = 0

    def plus(self, other: "Totals") -> "Totals":
        return Totals._make(a + b for a, b in zip(self, other, strict=True))


@dataclass(frozen=True, repr=False)
class CorpusScore:
    """Over all that the output holds. The speed is of this call alone."""

    texts: int
    tokens: int
    pll: float
    n_correct: int
    n_unknown: int
    skipped: int  # malformed records
    window: int
    missing: tuple[str, ...] = ()  # empty once the run is whole
    tokens_per_second: float | None = None

    @property
    def pseudo_perplexity(self) -> float:
        return perplexity(self.pll, self.tokens)

    @property
    def accuracy(self) -> float:
        return self.n_correct / self.tokens if self.tokens else math.nan

    def __repr__(self) -> str:
        parts = [f"{self.texts:,} texts", f"{self.tokens:,} tokens"]
        if self.tokens:
            parts += [f"pseudo-perplexity {self.pseudo_perplexity:.4g}"]
            parts += [f"accuracy {self.accuracy:.1%}", f"window {self.window}"]
        parts += [f"{self.n_unknown:,} unknown tokens"] * bool(self.n_unknown)
        parts += [f"{self.skipped:,} records skipped"] * bool(self.skipped)
        if self.tokens_per_second:
            parts.append(f"{self.tokens_per_second:,.0f} tokens/s")
        missing = f" Missing: {'; '.join(self.missing)}." if self.missing else ""
        return f"{'So far: ' * bool(self.missing)}{', '.join(parts)}.{missing}"
