"""Where work runs: transfers, turns among threads, and the size of a batch."""
