"""Training a masked language model on named corpora."""
