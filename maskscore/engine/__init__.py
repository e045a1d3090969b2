"""Text -> tokens -> plan -> batches -> encoder -> head."""
