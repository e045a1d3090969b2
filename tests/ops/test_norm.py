import pytest


@pytest.mark.parametrize("width", [3, 52, 768, 1030])
@pytest.mark.parametrize("with_residual", [False, True])
def test_add_norm(case, width, with_residual):
    x, norm = case.rows(19, width) + 3, case.norm(width)
    residual = case.rows(19, width) if with_residual else None
    expected = case.twin.add_norm(x, residual, norm)
    case.assert_close(case.ops.add_norm(x, residual, norm), expected)
