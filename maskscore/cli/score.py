from typing import TYPE_CHECKING, Annotated

from typer import Option

import maskscore
from maskscore import display
from maskscore.cli import options, output
from maskscore.errors import MaskscoreError, check_choice

if TYPE_CHECKING:
    from maskscore.results import Scores

_HIDDEN_ON_A_TERMINAL = ("row", "logprob", "unknown", "id", "top_ids", "top_logprobs")


def score(
    text: Annotated[list[str], Option("--text", "-t", help="A text to score. Repeat for more.")],
    model: options.ModelName = options.DEFAULT_MODEL,
    by: Annotated[
        str | None,
        Option(
            help="A row per text, word or token. Default: token with per-token options, or text."
        ),
    ] = None,
    masking: Annotated[
        str | None,
        Option(
            help="token, word_l2r, word or sentence_l2r. Default: word_l2r for words, or token."
        ),
    ] = None,
    words: Annotated[str | None, Option(help="What a word is: tokenizer or whitespace.")] = None,
    window: options.Window = None,
    top_k: Annotated[int, Option(help="Also list this many best tokens at each position.")] = 0,
    entropy: Annotated[
        bool, Option("--entropy", help="Also give each position's entropy.")
    ] = False,
    candidates: options.Candidates = None,
    device: options.Device = None,
    precision: options.Precision = "standard",
    revision: options.Revision = None,
    path: options.Output = None,
) -> None:
    """Hide each token of a text in turn and predict it."""
    detailed = top_k or entropy or candidates
    by = by or ("token" if detailed else "text")
    check_choice("--by", by, ("text", "word", "token"))
    if detailed and by == "text":
        raise MaskscoreError("--top-k, --entropy and --candidate need --by token or --by word.")
    output.check_output(path)
    scores = maskscore.load(model, device=device, precision=precision, revision=revision).score(
        text,
        masking=masking,
        words=words or ("tokenizer" if by == "word" else None),
        window=window,
        top_k=top_k,
        entropy=entropy,
        candidates=candidates,
    )
    records = scores.to_arrow(by).to_pylist()
    if not output.wants_table(path):
        output.write_records(records, path)
    elif by == "text":
        output.print_table(_text_rows(scores))
    else:
        output.print_table([_unit_row(record, by, len(scores) > 1) for record in records])


def _text_rows(scores: "Scores") -> list[output.Record]:
    return [
        {
            "text": display.to_rich(display.by_surprisal(s.text, s.tokens, s.offsets, s.surprisal)),
            "tokens": s.n_tokens,
            "pll": s.pll,
            "pseudo-ppl": s.pseudo_perplexity,
            "accuracy": f"{s.accuracy:.0%}" if s.tokens else None,
            **({"unknown": s.n_unknown} if scores.n_unknown.any() else {}),
        }
        for s in scores
    ]


def _unit_row(record: output.Record, by: str, numbered: bool) -> output.Record:
    row = {name: value for name, value in record.items() if name not in _HIDDEN_ON_A_TERMINAL}
    row[by] = display.to_rich([display.Piece(record[by].replace("\n", "\\n"), record["surprisal"])])
    return {"row": record["row"], **row} if numbered else row
