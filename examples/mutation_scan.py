"""Scores every single mutant of a protein: log p(mutant) - log p(wild type) at the masked site.

python examples/mutation_scan.py facebook/esm2_t6_8M_UR50D protein.fasta [assay.csv [FIRST]]

An assay has the columns mutant (such as H24C) and DMS_score or fitness. FIRST is its number for
the sequence's first residue.
"""

import csv
import sys
from pathlib import Path

import maskscore

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"


def scan(model: maskscore.Model, sequence: str, first: int = 1) -> dict[str, float]:
    score = model.score(sequence, candidates=list(AMINO_ACIDS), window=model.max_window)
    effects = score.candidate_logprobs - score.logprobs[:, None]
    return {
        f"{wild}{site}{mutant}": float(effect)
        for site, (wild, row) in enumerate(zip(sequence, effects, strict=True), first)
        for mutant, effect in zip(AMINO_ACIDS, row, strict=True)
        if mutant != wild
    }


def spearman(effects: dict[str, float], assay: Path) -> float:
    from scipy.stats import spearmanr

    rows = list(csv.DictReader(assay.read_text("utf-8-sig").splitlines()))
    measured = [float(row.get("DMS_score") or row["fitness"]) for row in rows]
    return spearmanr([effects[row["mutant"]] for row in rows], measured).statistic


if __name__ == "__main__":
    name, fasta, *assay = sys.argv[1:]
    sequence = "".join(Path(fasta).read_text().splitlines()[1:])
    effects = scan(maskscore.load(name), sequence, int(assay[1]) if assay[1:] else 1)
    print("Best mutants:", *sorted(effects, key=effects.get, reverse=True)[:5])
    if assay:
        print(f"Spearman: {spearman(effects, Path(assay[0])):.3f}")
