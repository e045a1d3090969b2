import fcntl
import multiprocessing
import shutil
from pathlib import Path

import pytest

import maskscore
from maskscore.studies import audit

RUNS = Path(__file__).parents[1] / "data" / "runs"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """On a ModernBERT, whose default window was 40 in format 1."""
    monkeypatch.chdir(shutil.copytree(RUNS, tmp_path / "copy"))
    model = maskscore.load("model", device="cpu", precision="exact")

    def run(output, **options):
        return audit(model, model, {"a": "a.txt"}, output, by_line=True, chains=0, **options)

    return run


def logprobs(result):
    table = result.table("occurrences").sort_by([("passage", "ascending"), ("start", "ascending")])
    return table["base_logprob"].to_pylist()


@pytest.mark.parametrize(("name", "window"), [("format-1-audit", 40), ("format-2-audit", 8)])
def test_a_stored_half_done_audit_resumes_in_another_place(run, name, window):
    expected = logprobs(run("fresh", window=window))
    assert logprobs(run(name, shard="1/2")) == pytest.approx(expected, abs=1e-4)
    assert logprobs(run(name)) == pytest.approx(expected, abs=1e-4)


def test_a_moved_audit_resumes(run):
    assert run("before", shard="0/2").missing
    Path("deep").mkdir(), Path("before").rename("deep/after")
    found = logprobs(run("deep/after", shard="1/2"))
    assert found == pytest.approx(logprobs(run("fresh", window=8)), abs=1e-4)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_shards_start_together_where_locks_reach_one_machine(run, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    context = multiprocessing.get_context("fork")
    together = context.Barrier(6)

    def work(index):
        together.wait(120)
        run("out", shard=(index, 7))

    shards = [context.Process(target=work, args=[index]) for index in range(6)]
    for shard in shards:
        shard.start()
    assert [shard.join() or shard.exitcode for shard in shards] == [0] * 6
    found = logprobs(run("out", shard="6/7"))
    assert found == pytest.approx(logprobs(run("fresh")), abs=1e-4)
