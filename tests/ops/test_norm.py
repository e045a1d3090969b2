import pytest


@pytest.mark.parametrize("width", [3, 52, 768, 1030])
@pytest.mark.parametrize("with_residual", [False, True])
def test_add_norm(case, width, with_residual):
    x, norm = case.rows(19, width) + 3, case.norm(width)
    residual = case.rows(19, width) if with_residual else None
    expected = case.plain.add_norm(x, residual, norm)
    case.assert_close(case.ops.add_norm(x, residual, norm), expected)


def test_the_stream_keeps_the_sum_in_fp32(case):
    x, norm = case.rows(19, 77), case.norm(77)
    stream = case.floats(19, 77, scale=1e5).to(x.device)
    total = stream + x
    expected = case.plain.add_norm(x, stream.clone(), norm, True)
    case.assert_close(case.ops.add_norm(x, stream, norm, True), expected)
    assert stream.equal(total)
