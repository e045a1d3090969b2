"""From a Hub name, a folder or a transformers model to weights and a tokenizer."""
