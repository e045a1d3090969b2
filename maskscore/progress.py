import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

Progress = bool | Callable[[float], None] | None
LOG_SECONDS = 60  # between lines, where no one watches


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
        mininterval=0.1 if is_watched() else LOG_SECONDS,
        leave=False,
        miniters=0,
    ) as bar:
        yield lambda done: bar.update(min(done, total - bar.n) if total else done)
