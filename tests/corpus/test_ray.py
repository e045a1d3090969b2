import os
import subprocess
import sys

import psutil
import pytest

import maskscore
from maskscore.cli.options import with_ray_address
from tests.corpus.conftest import assert_each_once, make_texts, write_jsonl
from tests.corpus.test_resume import wait_until


def worker_of_shard_0(driver):
    children = psutil.Process(driver.pid).children(recursive=True)
    return next(c for c in children if any("/0-of-" in file.path for file in c.open_files()))


def test_a_killed_worker_is_replaced(folder, tmp_path, monkeypatch):
    pytest.importorskip("ray.data")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # or other tests starve the workers
    texts, out = make_texts(16000), tmp_path / "out"
    corpus, model = tmp_path / "a.jsonl", maskscore.load(folder, device="cpu", precision="exact")
    maskscore.score_corpus(model, write_jsonl(corpus, texts[:500]), out)  # Ray resumes this
    command = [sys.executable, "-m", "maskscore", "score", "--ray", write_jsonl(corpus, texts)]
    command += ["-m", folder, "--device", "cpu", "--precision", "exact", "-o", out]
    with subprocess.Popen([*command, "--workers", str(min(os.cpu_count(), 2))]) as driver:
        try:
            wait_until(lambda: (out / "_work" / "0.progress").exists() or driver.poll() is not None)
            worker_of_shard_0(driver).kill()
            assert driver.wait(300) == 0
        finally:
            driver.terminate()
    assert_each_once(out, model, texts)


def test_the_address_may_be_left_out():
    for given in (["--ray", "auto"], ["--ray", "head:6379"], ["--ray", "ray://head:10001"]):
        assert with_ray_address(given) == given
    assert with_ray_address(["--ray", "a.txt", "--ray"]) == ["--ray=local", "a.txt", "--ray=local"]
