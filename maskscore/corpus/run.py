"""One shard's pass over a corpus."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from maskscore.corpus import rows, selection
from maskscore.corpus.folder import Folder
from maskscore.corpus.job import Job
from maskscore.corpus.meter import Meter
from maskscore.corpus.pieces import Mark, Piece, place
from maskscore.corpus.selection import Frontiers, Selection
from maskscore.corpus.settings import Shard
from maskscore.corpus.sinks import Parts, Sink
from maskscore.corpus.stopping import Stops
from maskscore.corpus.summary import Totals
from maskscore.engine.inputs import Text
from maskscore.errors import MaskscoreError
from maskscore.model import Model
from maskscore.results import Scores, TextScore

_TOKENS_AT_ONCE = 1 << 15  # turned into rows
_WAIT_SECONDS = 0.5  # for more rows to go with them


class Pass:
    """Pieces wait in order for their scores, so a saved mark never passes unsaved work."""

    def __init__(self, model: Model, job: Job, shard: Shard, frontiers: Frontiers, sink: Sink):
        self._model, self._job, self._shard = model, job, shard
        self._frontiers, self._sink = frontiers, sink
        self._schema = rows.schema(job.settings, job.kept)
        self._marks: dict[str, Mark] = dict(frontiers.get(shard, {}))
        self._waiting: deque[tuple[Piece, bool]] = deque()  # with whether it is ours
        self._words: deque[list | None] = deque()  # of texts that the model has just taken
        self._finished: list[tuple[Piece, bool, TextScore | None]] = []
        self._stops, self._is_sound = Stops(), True
        self._held, self._handed_at, self._wanted = 0, time.monotonic(), 0
        self.totals = Totals()

    def run(self, meter: Meter, was_wanted: int | None, check: Callable[[], None]) -> None:
        """`check` is called between batches, and may raise to stop the run."""

        def advance(characters: float) -> None:
            meter.advance(characters)
            check()
            if time.monotonic() - self._handed_at > _WAIT_SECONDS:
                self._hand_over(meter)

        settings = self._job.settings
        options = {name: getattr(settings, name) for name in ("masking", "words", "window")}
        if settings.words_column:
            options["words"] = self._own_words()
        with self._stops.installed():
            try:
                for score in self._model.score_iter(
                    self._texts(meter), progress=advance, **options
                ):
                    self._finished.append((*self._waiting.popleft(), score))
                    self._release()
                    self._held += len(score.tokens) + 8
                    if self._held > _TOKENS_AT_ONCE:
                        self._hand_over(meter)
                self._hand_over(meter)
                if was_wanted != self._wanted or self._marks != self._frontiers.get(self._shard):
                    self._sink.receipt.wanted = self._wanted
            finally:
                if self._is_sound:
                    self._hand_over(meter, is_last=True)

    def _texts(self, meter: Meter) -> Iterator[str]:
        job, base = self._job, 0.0
        for source in job.sources:
            chosen, piece = Selection(source.name, self._shard, self._frontiers, job.settings), None
            position, size = base, source.size
            for piece in selection.verified(source.name, job.pieces(source), self._frontiers):
                is_wanted = chosen.is_wanted(piece)
                is_ours = is_wanted and chosen.is_ours(piece)
                self._wanted += is_wanted
                # Every shard stops at a new fault: one that passed it would refuse the mended file.
                if (
                    piece.fault
                    and not job.skips_errors
                    and (is_ours or piece.mark.pieces > chosen.reach)
                ):
                    where = place(piece.source, piece.mark.row, piece.line)
                    raise MaskscoreError(
                        f"{where}, {piece.fault}. Mend it, or use --on-error skip."
                    )
                if is_ours:
                    self._waiting.append((piece, True))
                    meter.begin_at(position)
                position = base + size * min(piece.share, 1)
                if is_ours and piece.fault:
                    self._release()
                elif is_ours:
                    meter.read(position, Text(piece.text, "", None).size)
                    if piece.words is not None:
                        self._words.append(piece.words)
                    yield piece.text
            if piece:
                self._waiting.append((piece, False))
                self._release()
            base += size

    def _own_words(self) -> Iterator[list | None]:
        while self._words:
            yield self._words.popleft()

    def _release(self) -> None:
        """Passes on what needs no score, once all before it have theirs."""
        while self._waiting and (self._waiting[0][0].fault or not self._waiting[0][1]):
            self._finished.append((*self._waiting.popleft(), None))

    def _hand_over(self, meter: Meter, is_last: bool = False) -> None:
        with self._stops.held():
            self._is_sound = False  # until the sink has it all
            finished, self._finished = self._finished, []
            receipt = self._sink.receipt
            scored = [(piece, score) for piece, _, score in finished if score is not None]
            skipped = [
                {"source": p.source, "row": p.mark.row, "line": p.line, "reason": p.fault}
                for p, is_ours, _ in finished
                if is_ours and p.fault
            ]
            scores = Scores([score for _, score in scored])
            counts = (int(scores.n_correct.sum()), int(scores.n_unknown.sum()), len(skipped))
            totals = Totals(
                len(scores), int(scores.n_tokens.sum()), float(scores.pll.sum()), *counts
            )
            if scored:
                pieces = [piece for piece, _ in scored]
                self._sink.add(rows.table(pieces, scores, self._job.settings, self._schema))
                meter.count(totals.tokens)
            for name, mark in {piece.source: piece.mark for piece, _, _ in finished}.items():
                if mark != self._marks.get(name):
                    receipt.marks[name] = self._marks[name] = mark
            receipt.totals, self.totals = receipt.totals.plus(totals), self.totals.plus(totals)
            receipt.skipped += skipped
            if is_last or self._sink.is_due():
                self._sink.save()
            self._held, self._handed_at, self._is_sound = 0, time.monotonic(), True


def verify(job: Job, frontiers: Frontiers) -> None:
    """Reads all that was scored, before anything is added to it."""
    selection.check_present(frontiers, (source.name for source in job.sources))
    for source in job.sources:
        if source.is_repeatable and (count := selection.reach(frontiers, source.name)):
            deque(selection.verified(source.name, islice(job.pieces(source), count), frontiers), 0)


def run_into(
    folder: Folder, model: Model, job: Job, shard: Shard, meter: Meter, check: Callable[[], None]
) -> None:
    """For a shard that the caller has claimed."""
    state = folder.state()
    # A shard checks its own past as it goes, but others may be further on.
    if set(state.frontiers) - {shard}:
        verify(job, state.frontiers)
    else:
        selection.check_present(state.frontiers, (source.name for source in job.sources))
    sink = Parts(
        folder, shard, len(state.parts.get(shard, ())), rows.schema(job.settings, job.kept)
    )
    Pass(model, job, shard, state.frontiers, sink).run(meter, state.wanted.get(shard), check)
