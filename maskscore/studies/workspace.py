"""A study's output folder."""

from maskscore.corpus.folder import FORMAT
from maskscore.corpus.folder import STUDY_RECORD as RECORD
from maskscore.corpus.folder import Folder as Workspace

__all__ = ["FORMAT", "RECORD", "Workspace"]
