import pytest

LENGTHS = [[1, 16, 3], [17, 5, 32], [2, 65, 131]]


@pytest.mark.parametrize("lengths", LENGTHS, ids=str)
@pytest.mark.parametrize(("heads", "depth"), [(2, 64), (3, 26), (1, 150)])
def test_attend(case, lengths, heads, depth):
    batch = case.batch(lengths)
    qkv = case.rows(batch.shape.rows, 3 * heads * depth, scale=depth**-0.25)
    case.assert_close(case.ops.attend(batch, qkv, heads), case.twin.attend(batch, qkv, heads))


@pytest.mark.parametrize("lengths", LENGTHS[::2], ids=str)
@pytest.mark.parametrize(("heads", "width"), [(2, 52), (25, 200)])
def test_attend_reads(case, lengths, heads, width):
    batch = case.batch(lengths)
    probes = case.rows(batch.shape.reads, heads * width, scale=width**-0.5)
    arguments = (batch, probes, case.rows(batch.shape.rows, width), heads)
    case.assert_close(case.ops.attend_reads(*arguments), case.twin.attend_reads(*arguments))


def test_huge_scores_do_not_overflow(case):
    batch = case.batch([70])
    qkv = case.rows(70, 48, scale=200)
    case.assert_close(case.ops.attend(batch, qkv, 1), case.twin.attend(batch, qkv, 1))
