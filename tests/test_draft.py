"""`draft`: copies with rows left out, and its measure of its own error."""

import json
import math

import numpy as np
import pytest

import maskscore
from maskscore import MaskscoreWarning, Scores
from maskscore.benchmark.texts import PROSE
from maskscore.engine import backend, draft
from maskscore.engine.devices.host import Device
from maskscore.engine.methods.sparse import Sparse
from maskscore.ops.native import extension
from maskscore.promises import PROMISES
from maskscore.spot_checks import CheckSums
from tests.support import oracle, tiny
from tests.support.candidates import try_only

FAMILIES = ["bert", "roberta", "xlm-roberta", "distilbert", "esm"]
WINDOW = 100
pytestmark = pytest.mark.filterwarnings("ignore:draft misses")  # seeded weights are not steady


def make(family="bert", **options):
    positions = WINDOW + 2 * ("roberta" in family)
    return tiny.make(family, max_position_embeddings=positions, **options)


def load(pair, precision="draft", device="cpu"):
    return maskscore.load(pair[0], tokenizer=pair[1], device=device, precision=precision)


def texts_of(*lengths, seed=0):
    random, words = np.random.default_rng(seed), [*tiny.WORDS, "cabinet"]
    return [" ".join(random.choice(words, length)) for length in lengths]


def joined(scores, name="logprobs"):
    return np.concatenate([getattr(score, name) for score in scores])


def keep_rows(monkeypatch, count):
    """For every token, in one pass."""
    monkeypatch.setattr(draft, "first_rows", lambda windows: np.full(len(windows.firsts), count))
    monkeypatch.setattr(draft, "_HARD", np.inf)


@pytest.fixture
def every_row(monkeypatch):
    """The sparse method, in fp32, with no row left out and in the order of influence."""
    try_only(monkeypatch, lambda row: False)
    keep_rows(monkeypatch, WINDOW)


@pytest.fixture
def rows_computed(monkeypatch):
    counts, batch = [], Sparse._batch

    def counting(*arguments):
        made = batch(*arguments)
        counts.extend(np.diff(made.host.row_starts).tolist())
        return made

    monkeypatch.setattr(Sparse, "_batch", counting)
    return counts


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("masking", draft.MASKINGS)
@pytest.mark.parametrize("kernels", ["C++", "torch"])
def test_every_row_gives_whole_copies(every_row, monkeypatch, family, masking, kernels):
    if kernels == "torch":
        monkeypatch.setitem(backend.DEVICES, "cpu", Device)
    pair, texts = make(family), texts_of(3, 20, 21, 70)
    scores = load(pair).score(texts, masking=masking, window=60)
    expected = [oracle.logprobs(*pair, text, masking, 60) for text in texts]
    np.testing.assert_allclose(joined(scores), np.concatenate(expected), atol=1e-4)
    assert scores.check.mean_error < 1e-4


@pytest.mark.parametrize("family", ["roberta", "esm"])
def test_every_row_gives_whole_copies_on_a_gpu(every_row, gpu, unchecked, family):
    pair, texts = make(family, layers=2), ["the cabinet is", "a b"]
    scores = load(pair, device=gpu).score(texts, masking="word_l2r")
    expected = [oracle.logprobs(*pair, text, "word_l2r") for text in texts]
    np.testing.assert_allclose(joined(scores), np.concatenate(expected), atol=1e-4)


@pytest.mark.parametrize("family", ["bert", "esm"])
def test_a_gpu_leaves_out_the_rows_that_plain_torch_does(gpu, unchecked, monkeypatch, family):
    try_only(monkeypatch, lambda row: False)
    keep_rows(monkeypatch, 5)
    pair, (text,) = make(family, layers=2), texts_of(14)
    options = dict(spans=[(0, 12)], masking="token")
    found = load(pair, device=gpu).score(text, **options).logprobs
    monkeypatch.setitem(backend.DEVICES, "cpu", Device)
    np.testing.assert_allclose(found, load(pair).score(text, **options).logprobs, atol=1e-4)
    assert np.abs(found - load(pair, "exact").score(text, **options).logprobs).max() > 1e-3


@pytest.mark.parametrize("isa", extension().instruction_sets)
def test_deltas_find_their_base_rows(monkeypatch, isa):
    monkeypatch.setenv("MASKSCORE_ISA", isa)
    keep_rows(monkeypatch, WINDOW)
    pair, texts = make(width=256, heads=4, inner=300), texts_of(20, 31, 50)
    errors = joined(load(pair).score(texts)) - joined(load(pair, "exact").score(texts))
    assert PROMISES["fast"].is_kept(errors)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_score_ignores_the_other_texts(rows_computed, family):
    model = load(make(family, width=256, heads=4, inner=300))
    texts = texts_of(50, 3, 64, 150, 51)
    together = model.score(texts)
    assert {draft.ROWS} <= set(rows_computed) <= {draft.ROWS, draft.ROWS_IF_HARD}
    method = model._engine.ladder.usual
    method.budget = method.budget._replace(rows=200)
    alone = Scores([model.score(text) for text in texts])
    assert PROMISES["standard"].is_kept(joined(together) - joined(alone))
    assert together.check.n == alone.check.n > 0


def test_a_device_with_work_in_flight_gives_the_same_scores(monkeypatch):
    """A chunk's second pass is collected only when two more chunks have started."""
    model, texts = load(make()), texts_of(50, 60, 2, 70, 80)
    expected, taken = model.score(texts), []
    monkeypatch.setattr(Device, "chunks_ahead", 1)
    monkeypatch.setattr(Device, "chunk_size", 8)
    scores = model.score_iter(taken.append(text) or text for text in texts)
    first = next(scores)
    assert len(taken) == 3
    assert PROMISES["standard"].is_kept(joined([first, *scores]) - joined(expected))


def test_every_output_is_of_the_same_pass():
    model, (text,) = load(make()), texts_of(70)
    plain = model.score(text)
    detailed = model.score(text, top_k=3, entropy=True, candidates=[int(plain.ids[9])])
    assert plain.entropy is None and (detailed.entropy > 0).all()
    np.testing.assert_allclose(detailed.logprobs, plain.logprobs, atol=1e-5)
    assert np.array_equal(detailed.top_ids[:, 0], plain.predicted)
    assert detailed.candidate_logprobs[9, 0] == pytest.approx(plain.logprobs[9], abs=1e-4)


def test_the_harder_half_at_most_takes_more_rows(rows_computed, monkeypatch):
    """To seeded weights, every token is hard."""
    pair, ids = make(), [list(range(5, 5 + 98))]
    model, expected = load(pair), joined(load(pair, "exact").score_ids(ids))
    final = joined(model.score_ids(ids))
    assert rows_computed == [draft.ROWS] * 98 + [draft.ROWS_IF_HARD] * 49

    monkeypatch.setattr(draft, "_HARD", np.inf)
    (first,) = model.score_ids(ids, entropy=True)
    hardest = np.argsort(first.logprobs - 2 * first.entropy)[:49]
    assert set(np.flatnonzero(np.abs(final - first.logprobs) > 1e-6)) == set(hardest)
    errors = (np.abs(each - expected)[hardest].mean() for each in (final, first.logprobs))
    assert next(errors) < 0.7 * next(errors)


def test_where_it_cannot_gain_it_is_fast(rows_computed):
    pair, (short, long) = make(), texts_of(30, 80)
    calls = [
        lambda model: model.score(short[:90]),
        lambda model: model.score(long, spans=[(0, 5)]),
        lambda model: model.score(long, masking="sentence_l2r"),
        lambda model: model.fill("[MASK] " * 9 + long),
    ]
    model, fast = load(pair), load(pair, "fast")
    for call in calls:
        assert np.array_equal(call(model).logprobs, call(fast).logprobs)
    options = dict(length=60, sweeps=1, seed=0, pll=True)
    assert model.sample(**options).pll == fast.sample(**options).pll
    assert not rows_computed and calls[0](model).check is None
    assert "as fast for windows under 48 tokens" in str(model.backend)


@pytest.mark.parametrize(
    ("family", "settings", "precision"),
    [
        ("albert", {}, "draft"),
        ("modernbert", {}, "draft"),
        ("bert", {"hidden_act": "silu"}, "draft"),
        *(("bert", {}, precision) for precision in ("exact", "standard", "fast")),
    ],
)
def test_others_leave_no_row_out(rows_computed, family, settings, precision):
    model = load(make(family, **settings), precision)
    assert model.score(texts_of(80), window=WINDOW).check is None and not rows_computed
    assert ("runs as fast on this model" in str(model.backend)) == (precision == "draft")


def test_checks_hold_the_true_errors_and_take_a_twentieth_of_the_work(rows_computed):
    pair, texts = make(), texts_of(*range(45, 85))
    scores, expected = load(pair).score(texts), load(pair, "exact").score(texts)
    errors, checked = joined(scores) - joined(expected), joined(scores, "_check_errors")
    is_checked = ~np.isnan(checked)
    np.testing.assert_allclose(checked[is_checked], errors[is_checked], atol=0.01)
    assert scores.check.n == is_checked.sum()
    assert scores.check.bias_low < errors.mean() < scores.check.bias_high
    lengths = (scores.n_tokens + 2).clip(max=WINDOW).repeat(scores.n_tokens)
    assert 0.02 < lengths[is_checked].sum() / sum(rows_computed) < 0.08


def test_a_repeated_text_narrows_no_interval():
    model, texts = load(make()), texts_of(*[80] * 6)
    assert model.score(texts * 50).check == pytest.approx(model.score(texts).check)


@pytest.mark.parametrize("checks", [30, 100, 1000])
def test_the_interval_covers_the_bias_95_times_in_100(checks):
    """As in real errors, most are near zero, and a few are large and positive."""
    random, count = np.random.default_rng(0), 40 * checks
    weights = random.choice([0, 20, 80], count).astype(np.float32)
    errors = random.laplace(size=count) * random.lognormal(-3.6, 0.8, count)
    errors += (random.random(count) < 0.02) * random.exponential(0.4, count)
    errors *= (weights > 0) * (1 + weights / 80)
    covered = []
    for _ in range(1000):
        is_checked = (weights > 0) & (random.random(count) * weights < 1)
        check = CheckSums.of(weights, np.where(is_checked, errors, np.nan)).estimate(count)
        covered.append(check.bias_low < errors.mean() < check.bias_high)
    assert np.mean(covered) >= 0.93
    assert np.mean(covered) <= 0.98 or checks < 100  # with few checks, it errs on the wide side


def test_too_few_checks_claim_nothing():
    weights = np.ones(3)
    none, one = (CheckSums.of(weights, np.array([x, np.nan, np.nan])) for x in (np.nan, 5))
    assert math.isnan(none.estimate(3).bias) and one.estimate(3).bias_high == math.inf
    assert not one.misses_promise(3) and "too few" in str(one.estimate(3))
    assert json.dumps(none.estimate(3).to_record(), allow_nan=False)


@pytest.mark.parametrize(
    ("errors", "is_missed"),
    [([0.05, -0.05], False), ([0.2, -0.2], True), ([0.05], True), ([1, -1] + [0] * 48, True)],
    ids=["kept", "mean", "bias", "percentile"],
)
def test_each_part_of_the_promise_is_judged(errors, is_missed):
    assert CheckSums.of(np.ones(500), np.resize(errors, 500)).misses_promise(500) == is_missed


def test_a_corpus_run_stores_its_checks_and_warns_once(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(PROMISES, "draft", PROMISES["draft"]._replace(mean=0, bias=0))
    pair, texts = make(), texts_of(*range(45, 105))
    for part in pair:
        part.save_pretrained(tmp_path / "model")
    (tmp_path / "a.txt").write_text("\n".join(texts))
    model = load(pair)
    with pytest.warns(MaskscoreWarning, match="draft misses its promise") as caught:
        whole = maskscore.score_corpus(model, tmp_path / "a.txt", tmp_path / "whole.jsonl")
    assert len(caught) == 1 and whole.check == pytest.approx(model.score(texts).check, abs=1e-3)
    assert maskscore.corpus_status(tmp_path / "whole.jsonl").check == whole.check

    command = "score", tmp_path / "a.txt", "-m", tmp_path / "model", "--precision", "draft"
    for shard in ("0/2", "1/2"):
        code, _, told = cli(*command, "--device", "cpu", "-o", tmp_path / "out", "--shard", shard)
    assert code == 0 and f"from {whole.check.n} tokens" in told
    status = json.loads(cli("score", "--status", tmp_path / "out")[1])
    assert status["check"] == pytest.approx(whole.check._asdict(), abs=1e-3)
    shown = cli("score", "--status", tmp_path / "out", terminal=True)[1]
    assert "draft misses its promise here: mean error" in shown


@pytest.mark.hub
def test_a_real_checkpoint_keeps_the_promise():
    name, text = "distilbert/distilbert-base-uncased", PROSE[:600]
    found, expected = (maskscore.load(name, precision=p).score(text) for p in ("draft", "exact"))
    assert found.check and PROMISES["draft"].is_kept(found.logprobs - expected.logprobs)
