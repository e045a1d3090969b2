"""Gibbs sampling: its options, its loops on the host and on a GPU, and its results."""
