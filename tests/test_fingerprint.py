import dataclasses
import pickle

import pytest
import torch

import maskscore
from maskscore.checkpoint import fingerprint
from maskscore.checkpoint.fingerprint import checksum, format_1_fingerprints
from maskscore.checkpoint.sources import find_source
from tests.support import fixed, tiny

# Stored runs hold these. A change to either column needs a migration.
PINNED = {
    "bert": ("986fcdd2a6ab678792a2ba7522a5ccd4", "1cf00efa412b91268e743a5a437f7c50"),
    "roberta": ("94928f32e0e7066a60f6cc4351b048b8", "c7d4fabc65ec878c5cb67751ec53f685"),
    "xlm-roberta": ("4dbda3cd717c2f51d24612f5c58e4623", "c5e4359028875f4a6e60ef5c763a2852"),
    "distilbert": ("a8cd4eb1a6feb2d9ff2f9f61caccc043", "10fb49fcedac6bac0ec337d31f8d01ed"),
    "albert": ("f65eabfc682a8b48e51125e063dc3506", "f232e0b11ca16ed94fdb2c0974e9ca4d"),
    "esm": ("39a8bc584ad3bd27f8e7a546b9b55f0b", "0f0b3fab4f16b1a65acf55d7dc2204ae"),
    "modernbert": ("c8467779be7bbb0494756b1dd8293c8f", "82dd16a468869fdea43eb55f5661be4f"),
}
POLICY = {"is_fragile"}


def weights_of(family):
    return find_source(fixed.make(family, heads=4)[0], None).weights()


def test_values_are_pinned(family):
    weights, (today, in_format_1) = weights_of(family), PINNED[family]
    assert checksum([weights]) == today
    assert in_format_1 in format_1_fingerprints(weights, "tokenizer")


def test_every_field_counts_but_policy():
    for kind, names in fingerprint._FIELDS.items():
        listed = f"{names} {fingerprint._OPTIONAL_FIELDS.get(kind, '')}".split()
        assert {each.name for each in dataclasses.fields(kind)} - POLICY == set(listed)


@pytest.mark.parametrize("kind", [*tiny.FAMILIES, "electra"])
def test_a_folder_and_memory_agree(kind, tmp_path):
    module, tokenizer = fixed.make(kind)
    module.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    in_memory = maskscore.load(module, tokenizer=tokenizer, precision="exact")
    others = maskscore.load(tmp_path, precision="fast"), pickle.loads(pickle.dumps(in_memory))
    assert {each.fingerprint for each in others} == {in_memory.fingerprint}


@pytest.mark.parametrize("kind", ["bert", "electra"])
def test_any_change_to_the_weights_shows_after_a_refresh(kind):
    module, tokenizer = fixed.make(kind)
    model = maskscore.load(module, tokenizer=tokenizer, precision="exact")
    weight, seen = module.base_model.encoder.layer[0].output.dense.weight.data, [model.fingerprint]
    for change in (
        lambda: weight.copy_(weight.flip(1)),
        lambda: weight[2].neg_(),
        lambda: weight[3, 4].copy_(weight[3, 4].nextafter(torch.tensor(9.0))),
    ):
        change()
        assert model.fingerprint == seen[-1]
        model.refresh()
        assert not any(map(model.has_fingerprint, seen))
        seen.append(model.fingerprint)


def test_the_tokenizer_counts():
    module, tokenizer = fixed.make()
    before = maskscore.load(module, tokenizer=tokenizer, precision="exact").fingerprint
    tokenizer.backend_tokenizer.normalizer.lowercase = False
    assert maskscore.load(module, tokenizer=tokenizer, precision="exact").fingerprint != before
