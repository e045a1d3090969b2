"""Scores corpora: read, split, run, write and resume."""
