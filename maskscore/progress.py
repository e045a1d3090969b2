import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

Progress = bool | Callable[[float], None] | None


def is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress_bar(
    show: Progress, total: int | None, doing: str, unit: str
) -> Iterator[Callable[[float], None]]:
    """With None it appears after a second, on a terminal or in a notebook."""
    if callable(show):
        yield show
        return
    if not (is_watched() if show is None else show):
        yield lambda _: None
        return
    counted = "{percentage:3.0f}%|{bar}| {elapsed}, {remaining} left" if total else "{elapsed}"
    with tqdm(
        total=total,
        bar_format=f"{doing} {counted}, {{rate_noinv_fmt}}",
        unit=f" {unit}",
        unit_scale=True,
        delay=0 if show else 1,
        leave=False,
        miniters=0,
    ) as bar:
        yield lambda done: bar.update(min(done, total - bar.n) if total else done)
