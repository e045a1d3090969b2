"""Steps chains whose state is on a GPU, by replaying one CUDA graph."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from maskscore.engine.batching import one_copy_each
from maskscore.engine.cuda_runner import CudaRunner
from maskscore.errors import first_line
from maskscore.fallback import report_fallback
from maskscore.ops.gibbs import Chains, CudaGibbs, Rules
from maskscore.sampling.host_loop import host_kernels

_BURST = 8  # steps between looks at the host, for progress and Ctrl-C


class DeviceLoop:
    """The chains' ids and sites are the batch's own inputs and read rows."""

    refusals = 0

    def __init__(self, runner: CudaRunner, chains: Chains[np.ndarray], rules: Rules) -> None:
        self._runner, self._host = runner, chains
        self._last_steps = np.diff(chains.free_starts).astype(np.int64) * rules.sweeps
        lengths, zeros = np.diff(chains.row_starts), np.zeros_like(chains.sites)
        layout = one_copy_each(chains.ids, lengths, (zeros, zeros), (zeros, zeros + 1))
        with runner.turn():
            self._batch = runner.batch(layout)
            self._device = Chains[Tensor](*map(runner.upload, chains))._replace(
                ids=self._batch.device.source_ids, sites=self._batch.device.read_rows
            )
        self._kernels = CudaGibbs(self._device, rules, runner.ops)

    def _step(self) -> None:
        encoder = self._runner.encoder
        self._kernels.choose()
        head = encoder.predict(encoder.encode(self._batch), self._device.olds, True)
        assert head.logits is not None
        self._kernels.draw(head.logits, head.normalizers)
        self._kernels.update()

    def run(self, advance: Callable[[int], None]) -> None:
        runner = self._runner
        with runner.turn():
            captured = runner.capture(self._step, shares_memory=False)  # takes the first step
            waiting = runner.download({"failed": self._device.failed})
        step = captured[0].replay if captured else self._step
        for done in range(1, self._last_steps[-1], _BURST):
            with runner.turn():
                for _ in range(min(_BURST, self._last_steps[-1] - done)):
                    step()
                earlier, waiting = waiting, runner.download({"failed": self._device.failed})
            if earlier()["failed"].any():
                break
            advance(np.clip(self._last_steps - done, 0, _BURST).sum())
        waiting()  # the graph's memory must outlive its last replay

    def collect(self) -> None:
        with self._runner.turn():
            wait = self._runner.download(self._device._asdict())
        for name, values in wait().items():
            getattr(self._host, name)[:] = values


def kernels_agree(runner: CudaRunner, chains: Chains[np.ndarray], rules: Rules) -> bool:
    """Takes these chains through their steps on seeded logits, on the device and on the host."""
    random, on_host = np.random.default_rng(0), host_kernels(chains, rules)
    try:
        with runner.turn():
            device = Chains[Tensor](*map(runner.upload, chains))
            on_device = CudaGibbs(device, rules, runner.ops)
            for _ in range(np.diff(chains.free_starts).max() * rules.sweeps):
                logits = random.standard_normal((len(chains.sites), rules.vocabulary), np.float32)
                normalizers = logits.max(1)
                on_host.choose()
                on_host.draw(torch.from_numpy(logits), torch.from_numpy(normalizers), 0)
                on_host.update(None)
                on_device.choose()
                on_device.draw(runner.upload(logits), runner.upload(normalizers))
                on_device.update()
            found = runner.download({"kept": device.kept, "changes": device.changes})()
        if all(np.array_equal(values, getattr(chains, name)) for name, values in found.items()):
            return True
        reason = "they disagree with the host's"
    except torch.OutOfMemoryError:
        raise
    except (ImportError, RuntimeError) as error:
        reason = first_line(error)
    report_fallback(
        f"The GPU's sampling kernels failed ({reason}), so the host draws, more slowly."
    )
    runner.ops.fallbacks.append("sampling")
    return False
