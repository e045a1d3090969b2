"""Text coloured by surprisal, for terminals and notebooks. What a text holds stays text."""

import html
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from rich.text import Text

MOST_TEXTS = 20
MOST_TOKENS = 2000
_DARKEST_BITS = 16
_LONGEST_GAP = 2000  # characters of context between scored tokens
# Control characters, and the marks that reverse the direction of what follows.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Piece(NamedTuple):
    text: str
    bits: float | None = None


Line = list[Piece]


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def _context(text: str) -> Piece:
    half = _LONGEST_GAP // 2
    return Piece(text if len(text) <= _LONGEST_GAP else f"{text[:half]} … {text[-half:]}")


def by_surprisal(
    text: str | None, tokens: list[str], offsets: np.ndarray | None, surprisal: np.ndarray
) -> Line:
    shown = surprisal[:MOST_TOKENS].tolist()
    line: Line = []
    if text is None or offsets is None:
        for token, bits in zip(tokens, shown, strict=False):
            line += [Piece(token, bits), Piece(" ")]
        rest = ""
    else:
        done = 0
        for (start, stop), bits in zip(offsets[:MOST_TOKENS].tolist(), shown, strict=True):
            if line and stop <= done:  # another piece of the same character
                line[-1] = Piece(line[-1].text, (line[-1].bits or 0) + bits)
            else:
                line += [_context(text[done:start]), Piece(text[max(start, done) : stop], bits)]
                done = stop
        rest = text[done:]
    return [*line, Piece(" …") if len(tokens) > MOST_TOKENS else _context(rest)]


def colour(bits: float) -> str:
    """From near white to red, always light enough for black letters."""
    share = min(bits / _DARKEST_BITS, 1.0)
    return "#ff" + "".join(f"{round(a + (b - a) * share):02x}" for a, b in ((250, 85), (235, 60)))


def to_rich(line: Line) -> "Text":
    from rich.text import Text

    return Text.assemble(
        *(
            (printable(text), "" if bits is None else f"#000000 on {colour(bits)}")
            for text, bits in line
        )
    )


def _to_html(piece: Piece) -> str:
    text = html.escape(printable(piece.text))
    if piece.bits is None:
        return text
    style = f"background:{colour(piece.bits)};color:#000"
    return f'<span style="{style}" title="{piece.bits:.2f} bits">{text}</span>'


class Shown:
    def _lines(self) -> Iterator[Line]:
        raise NotImplementedError

    def show(self) -> None:
        """Prints this, in colour on a terminal."""
        from rich.console import Console

        Console().print(self)

    def __rich_console__(self, console: Any, options: Any) -> Iterator["Text"]:
        return map(to_rich, self._lines())

    def _repr_html_(self) -> str:
        # The classes keep a notebook from typesetting what lies between two dollar signs.
        opening = (
            '<div class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap" dir="auto">'
        )
        return "".join(f"{opening}{''.join(map(_to_html, line))}</div>" for line in self._lines())
