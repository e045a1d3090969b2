"""A Gibbs chain's exact distribution, by listing every state and asking transformers."""

from functools import reduce
from itertools import permutations, product

import numpy as np
import torch
import transformers

from tests.support import oracle


class ExactChain:
    """A state is an index into `tokens` for each position. Index 0 is the mask."""

    def __init__(self, model, tokenizer, allowed, length, temperature):
        self.tokens, self.length = [tokenizer.mask_token_id, *allowed], length
        self.states = list(product(range(len(self.tokens)), repeat=length))
        texts = [[self.tokens[i] for i in state] for state in self.states]
        rows = np.stack([oracle.distributions(model, tokenizer, ids) for ids in texts])
        self.pll = np.take_along_axis(rows, np.array(texts)[..., None], 2).sum((1, 2))
        self.pll = self.pll.astype(np.float64) / temperature
        self.q = torch.tensor(rows[..., allowed] / temperature).double().softmax(2).numpy()

    def step(self, site, metropolis=False):
        matrix = np.zeros((len(self.states),) * 2)
        for old, state in enumerate(self.states):
            for token, chance in enumerate(q := self.q[old, site], 1):
                new = self.states.index((*state[:site], token, *state[site + 1 :]))
                ratio = np.exp(self.pll[new] - self.pll[old]) * q[state[site] - 1] / chance
                accepted = min(ratio, 1) if metropolis else 1
                matrix[old, new] += chance * accepted
                matrix[old, old] += chance * (1 - accepted)
        return matrix

    def sweep(self, order, metropolis=False):
        steps = [self.step(site, metropolis) for site in range(self.length)]
        if order == "random":
            return np.linalg.matrix_power(np.mean(steps, 0), self.length)
        orders = permutations(steps) if order == "permutation" else [steps]
        return np.mean([reduce(np.matmul, each) for each in orders], 0)

    def after(self, sweeps, order, metropolis=False):
        first = self.sweep("permutation" if order == "random" else order)[0]
        return first @ np.linalg.matrix_power(self.sweep(order, metropolis), sweeps - 1)

    def counts(self, samples):
        index = {tuple(self.tokens[i] for i in s): n for n, s in enumerate(self.states)}
        return np.bincount([index[tuple(ids)] for ids in samples.ids], minlength=len(index))


def p_value(counts, chances):
    """Pearson's chi-square test. Cells that expect under 5 are pooled, and impossible ones fail."""
    if counts[chances == 0].any():
        return 0.0
    expected = chances * counts.sum()
    cells = np.where(expected < 5, expected.argmax(), np.arange(len(counts)))
    if expected[expected < 5].sum() >= 5:
        cells[expected < 5] = expected.argmin()
    counts, expected = np.bincount(cells, counts), np.bincount(cells, expected)
    counts, expected = counts[expected > 0], expected[expected > 0]
    halves = torch.tensor([len(counts) - 1, ((counts - expected) ** 2 / expected).sum()]) / 2
    return torch.special.gammaincc(*halves).item()


def filtered(logprobs, temperature=1.0, top_k=None, top_p=None):
    """The chances that transformers' own warpers give."""
    scores = torch.tensor(logprobs)[None].double() / temperature
    if top_k:
        scores = transformers.TopKLogitsWarper(top_k)(None, scores)
    if top_p:
        scores = transformers.TopPLogitsWarper(top_p)(None, scores)
    return scores[0].softmax(0).numpy()
