from typing import Annotated

from typer import Argument, Option

import maskscore
from maskscore import studies
from maskscore.cli import options, output

_SHOWN = ("corpus", "model", "documents", "words", "accuracy", "pseudo_perplexity")


def audit(
    *,
    base: Annotated[str, Argument(help="The model that did not see the text in question.")],
    full: Annotated[str, Argument(help="The model that did.")],
    corpora: options.Corpora,
    path: options.Folder,
    sample: options.Sample = None,
    seed: options.Seed = 0,
    fold: options.Fold = True,
    language: options.Language = "en",
    window: options.Window = None,
    min_count: Annotated[int, Option(help="Test only words that occur this often,")] = 10,
    min_documents: Annotated[int, Option(help="and in this many documents.")] = 3,
    fdr: Annotated[float, Option(help="The false-discovery rate among a corpus's words.")] = 0.05,
    authors: Annotated[int, Option(help="Keep the best passage of this many.")] = 50,
    chains: Annotated[int, Option(help="Gibbs samples from each model.")] = 50,
    sweeps: Annotated[int, Option(help="Of each Gibbs chain.")] = 50,
    loading: options.Loading,
    reading: options.Documents,
    machines: options.Machines,
    dry_run: options.DryRun = False,
    progress: options.Progress = False,
) -> None:
    """Compare two models word by word on held-out corpora, and write a report."""
    run = studies.audit  # names a missing extra before any model loads
    models = [maskscore.load(name, **vars(loading)) for name in (base, full)]
    result = run(
        models[0],
        models[1],
        corpora,
        path,
        sample=sample,
        seed=seed,
        fold=fold,
        language=language,
        window=window,
        min_count=min_count,
        min_documents=min_documents,
        fdr=fdr,
        authors=authors,
        chains=chains,
        sweeps=sweeps,
        dry_run=dry_run,
        notify=output.notify,
        progress=progress or None,
        **machines.arguments,
        **vars(reading),
    )
    if not result.missing:
        summary = result.table("summary")
        output.show((summary.select(_SHOWN) if output.wants_table(None) else summary).to_pylist())
        output.notify(f"The report is {path / result.report.name}.")
    elif not dry_run:
        output.notify(f"The last shard to finish writes the report. Missing: {result.missing[0]}.")
