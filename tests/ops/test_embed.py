import pytest
import torch

from maskscore.ops.weights import Embeddings


@pytest.mark.parametrize("width", [3, 52, 768])
def test_embed(case, width):
    batch = case.batch([3, 17, 6])
    tables = Embeddings(case.rows(50, width), case.rows(17, width), case.norm(width))
    case.assert_close(case.ops.embed(batch, tables), case.plain.embed(batch, tables))


@pytest.mark.parametrize("width", [3, 52, 2304])
def test_expand(case, width):
    batch = case.batch([1, 33, 5, 18])
    sources = case.rows(batch.shape.sources, width)
    assert torch.equal(case.ops.expand(batch, sources), case.plain.expand(batch, sources))


def test_a_wrong_tensor_never_reaches_native_code(case):
    batch = case.batch([4])
    sources = case.rows(batch.shape.sources, 8)
    for wrong in (sources[1:], sources.double(), sources[:, ::2], sources.to("meta")):
        with pytest.raises(ValueError, match="contiguous"):
            case.ops.expand(batch, wrong)
