import runpy
import sys
from ast import literal_eval
from pathlib import Path

import pytest

pytestmark = pytest.mark.hub
EXAMPLES, BERT = Path(__file__).parents[1] / "examples", "google-bert/bert-base-uncased"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_inside_a_tool(run):
    assert run("inside_a_tool.py", BERT).startswith("[['bicycle.'")


def test_datasets_map(run):
    good, bad = literal_eval(run("datasets_map.py", BERT))
    assert good["pll"] > bad["pll"]


def test_rerank_nbest(run):
    assert (
        run("rerank_nbest.py", BERT)
        == "a she read the letter twice.\nb the weather is fine today.\n"
    )


def test_mutation_scan(run, tmp_path):
    (tmp_path / "a.fasta").write_text(
        ">repeats\n" + "GPP" * 10 + "\n" + "GPP" * 4 + "GWP" + "GPP" * 5
    )
    (tmp_path / "a.csv").write_text("mutant,fitness\nW45P,1\nG14W,-1\nG17W,-1\n")
    out = run(
        "mutation_scan.py", "facebook/esm2_t6_8M_UR50D", tmp_path / "a.fasta", tmp_path / "a.csv", 2
    )
    assert out.startswith("Best mutants: W45P") and "Spearman: 0.866" in out
