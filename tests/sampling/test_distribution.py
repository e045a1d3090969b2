"""Seeded, so a pass is no matter of luck. A wrong sampler's p-value is far below the bound."""

from functools import cache

import numpy as np
import pytest
import torch
import transformers

import maskscore
from maskscore.ops.gibbs import ORDERS, CpuGibbs
from maskscore.sampling import host_loop
from tests.support import oracle, tiny
from tests.support.exact_chain import ExactChain, filtered, p_value

ALLOWED, LENGTH, SWEEPS, TEMPERATURE, CHAINS = [5, 7, 9], 3, 2, 0.8, 12_000
LEAST_P = 0.001


@cache
def dependent_pair():
    """Its tokens depend strongly on each other, so that the site orders can be told apart."""
    model, tokenizer = tiny.make(layers=2, width=16, inner=32)
    with torch.no_grad():
        for layer in model.bert.encoder.layer:
            layer.attention.output.dense.weight *= 3
        model.cls.predictions.transform.LayerNorm.weight *= 3
    return model, tokenizer


@pytest.fixture
def exact():
    return ExactChain(*dependent_pair(), ALLOWED, LENGTH, TEMPERATURE)


def final_states(exact, device, **options):
    module, tokenizer = dependent_pair()
    model = maskscore.load(module, tokenizer=tokenizer, device=device, precision="exact")
    settings = dict(length=LENGTH, sweeps=SWEEPS, temperature=TEMPERATURE, allowed=ALLOWED, seed=0)
    return exact.counts(model.sample(CHAINS, **settings | options))


@pytest.mark.parametrize("order", ORDERS)
def test_each_order_has_its_own_exact_distribution(exact, device, order):
    counts = final_states(exact, device, order=order)
    fits = {each: p_value(counts, exact.after(SWEEPS, each)) > LEAST_P for each in ORDERS}
    assert fits == {each: each == order for each in ORDERS}


@pytest.mark.parametrize("order", ORDERS)
def test_metropolis(exact, device, order):
    counts = final_states(exact, device, order=order, method="metropolis")
    assert p_value(counts, exact.after(SWEEPS, order, metropolis=True)) > LEAST_P
    assert p_value(counts, exact.after(SWEEPS, order)) < LEAST_P


def test_the_metropolis_chain_settles_on_its_target(exact):
    target = np.exp(exact.pll) * [0 not in state for state in exact.states]
    settled = exact.after(1 << 16, "random", metropolis=True)
    np.testing.assert_allclose(settled, target / target.sum(), atol=1e-4)


def test_a_sampler_that_is_too_warm_fails(exact):
    counts = final_states(exact, "cpu", temperature=1.15 * TEMPERATURE)
    assert p_value(counts, exact.after(SWEEPS, "random")) < LEAST_P


def test_metropolis_without_the_proposals_odds_fails(exact, monkeypatch):
    class Biased(CpuGibbs):
        def update(self, gains):
            self._chains.log_odds.zero_()
            super().update(gains)

    monkeypatch.setattr(host_loop, "CpuGibbs", Biased)
    counts = final_states(exact, "cpu", method="metropolis")
    assert p_value(counts, exact.after(SWEEPS, "random", metropolis=True)) < LEAST_P


FILTERS = [{}, {"top_k": 7}, {"top_p": 0.6}, {"top_k": 20, "top_p": 0.8, "temperature": 1.5}]


def check_single_draws(model, pair, template, draws, options):
    module, tokenizer = pair
    ids = tokenizer(template).input_ids
    site = ids.index(tokenizer.mask_token_id)
    (logprobs,) = oracle.predict(module, [ids], [site])
    logprobs[tokenizer.all_special_ids] = -np.inf
    # With one free token, every sweep is an independent draw from the same prediction.
    samples = model.sample(50, template=template, sweeps=draws // 50, thin=1, seed=0, **options)
    counts = np.bincount([each[site - 1] for each in samples.ids], minlength=len(logprobs))
    assert p_value(counts, filtered(logprobs, **options)) > LEAST_P


@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_single_draws(model, bert, options):
    check_single_draws(model, bert, "the [MASK] is lost", 20_000, options)


@pytest.mark.hub
def test_single_draws_on_bert_base(device):
    name = "google-bert/bert-base-uncased"
    model = maskscore.load(name, device=device, precision="exact")
    module = transformers.AutoModelForMaskedLM.from_pretrained(name).eval()
    pair = module, transformers.AutoTokenizer.from_pretrained(name)
    for options in FILTERS:
        check_single_draws(model, pair, "She liked the [MASK] very much.", 5000, options)
