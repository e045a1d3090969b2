from maskscore.engine import precision
from maskscore.ops.arithmetic import FP32


def try_only(monkeypatch, is_wanted):
    """Takes every other row out of the table of candidates, but fp32."""
    rows = [row for row in precision.CANDIDATES if is_wanted(row) or row.arithmetic == FP32]
    monkeypatch.setattr(precision, "CANDIDATES", rows)
