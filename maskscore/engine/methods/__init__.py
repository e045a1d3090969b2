"""Ways to compute the copies of a plan. Each runs on every device."""
