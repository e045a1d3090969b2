import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import maskscore
from maskscore.cli import options, output

if TYPE_CHECKING:
    from maskscore.sampling.samples import Samples

_RATES_SHOWN = 10


def sample(
    *,
    n: Annotated[
        int | None,
        Option("--chains", "-n", help="Default: one for each length, start or template."),
    ] = None,
    length: Annotated[
        list[int] | None, Option(help="Tokens in a chain. Repeat to mix lengths. Default: 21.")
    ] = None,
    start: Annotated[
        list[str] | None, Option(help="A text to start from. Repeat for more.")
    ] = None,
    template: Annotated[
        list[str] | None, Option(help="A text in which only each [MASK] changes. Repeat for more.")
    ] = None,
    sweeps: Annotated[int, Option(help="A sweep is a step for each free token.")] = 20,
    burn_in: Annotated[
        int | None, Option(help="Keep the states after this many sweeps. Default: only the last.")
    ] = None,
    thin: Annotated[int | None, Option(help="Keep a state every so many sweeps.")] = None,
    order: Annotated[str, Option(help="random, permutation or left_to_right.")] = "random",
    temperature: Annotated[
        float | None, Option(help="0 takes the first choice. Default: 1, or 0.7 for ALBERT.")
    ] = None,
    top_k: Annotated[int | None, Option(help="Draw from this many best tokens.")] = None,
    top_p: Annotated[
        float | None, Option(help="Draw from the best tokens that hold this much probability.")
    ] = None,
    banned: Annotated[
        list[str] | None, Option("--ban", help="A token never to draw. Repeat for more.")
    ] = None,
    allowed: Annotated[
        list[str] | None, Option("--allow", help="Draw only these tokens. Repeat for more.")
    ] = None,
    max_punctuation: Annotated[
        int, Option(min=-1, help="Punctuation tokens in a row, or -1 for no limit.")
    ] = 3,
    method: Annotated[str, Option(help="gibbs or metropolis.")] = "gibbs",
    seed: Annotated[int | None, Option(help="Default: a new one, which is reported.")] = None,
    pll: Annotated[bool, Option("--pll", help="Also score each sample.")] = False,
    model: options.OneModel,
    path: options.Output = None,
) -> None:
    """Write texts by Gibbs sampling. Ctrl-C prints the chains as they stand."""
    output.check_output(path)
    loaded = model.load()
    try:
        samples = loaded.sample(
            n,
            length=length or None,
            start=start or None,
            template=template or None,
            sweeps=sweeps,
            burn_in=burn_in,
            thin=thin,
            order=order,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            banned=banned or None,
            allowed=allowed or None,
            max_punctuation=None if max_punctuation < 0 else max_punctuation,
            method=method,
            seed=seed,
            pll=pll,
        )
    except maskscore.Interrupted as stopped:
        _write(stopped.samples, path)
        print("Interrupted. These are the chains as they stood.", file=sys.stderr)
        raise Exit(130) from None
    _write(samples, path)


def _write(samples: "Samples", path: Path | None) -> None:
    columns = {"chain": samples.chains.tolist(), "sweep": samples.sweeps.tolist()}
    if samples.pll is not None:
        columns["pll"] = samples.pll.tolist()
    columns["text"] = samples.texts
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if output.wants_table(path):
        output.print_table(records)
    else:
        output.write_records(
            (
                record | {"ids": ids.tolist(), "seed": samples.seed}
                for record, ids in zip(records, samples.ids, strict=True)
            ),
            path,
        )

    notes = [f"Seed {samples.seed}."]
    if count := len(samples.change_rate):
        shown = sorted({(count - 1) * i // (_RATES_SHOWN - 1) for i in range(_RATES_SHOWN)})
        rates = ", ".join(f"{sweep + 1}: {samples.change_rate[sweep]:.0%}" for sweep in shown)
        notes.append(f"Change rate by sweep, {rates}.")
    if samples.acceptance_rate is not None:
        notes.append(f"Acceptance rate {samples.acceptance_rate:.0%}.")
    print(*notes, file=sys.stderr)
