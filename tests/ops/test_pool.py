import random

from maskscore.ops.pool import Pool


def test_live_tensors_never_share_memory_and_dead_ones_are_reused():
    pool, draw, live, blocks = Pool(), random.Random(0), {}, set()
    for step in range(300):
        tensor = pool.empty(draw.randint(70, 200), 1000).fill_(step)
        blocks.add(tensor.data_ptr())
        live[step] = tensor[3:5]  # a view keeps its block
        del tensor
        if len(live) > 4:
            del live[draw.choice(list(live))]
        assert all((view == value).all() for value, view in live.items())
    assert len(blocks) < 30 and all(address % 64 == 0 for address in blocks)
