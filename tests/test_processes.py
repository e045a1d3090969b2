"""Forks and kills, each in a process of its own."""

import subprocess
import sys
import time

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")

START = """
import os, signal, sys, threading, torch
torch.set_num_threads(2)

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(60)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def load():
    import maskscore
    return maskscore.load(sys.argv[1], device="cpu")

def score():
    load().score("the keys are on the table " * 5)
"""
AFTER_TWO_THREADS = "torch.ones(1 << 22).exp().sum()\nin_child(score)"
WHILE_SCORING = """
model, stop = load(), threading.Event()

def keep_scoring():
    while not stop.is_set():
        model.score("the keys " * 200)

thread = threading.Thread(target=keep_scoring)
thread.start()
try:
    for _ in range(5):
        in_child(lambda: model.score("the keys"))
finally:
    stop.set()
"""


@pytest.mark.parametrize(
    "program",
    [f"import maskscore\n{AFTER_TWO_THREADS}", AFTER_TWO_THREADS, WHILE_SCORING],
    ids=["imported before", "imported after", "while scoring"],
)
def test_a_forked_child_can_score(folder, program):
    subprocess.run([sys.executable, "-c", START + program, folder], check=True, timeout=300)


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_stopping_the_benchmark_stops_its_worker(folder, stop):
    command = [sys.executable, "-m", "maskscore", "bench", "-m", folder, "--seconds", "600"]
    parent, deadline = psutil.Popen([*command, "--device", "cpu"]), time.monotonic() + 120
    try:
        while not any("spawn_main" in str(each.cmdline()) for each in parent.children()):
            assert parent.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        children = parent.children()
        time.sleep(1)
    finally:
        getattr(parent, stop)()
    parent.wait(60)
    while alive := [each for each in children if is_running(each)]:
        if time.monotonic() > deadline:
            alive[-1].kill()
            pytest.fail("a worker is still running")
        time.sleep(0.1)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
