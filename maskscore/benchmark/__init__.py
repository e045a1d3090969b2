"""`maskscore bench`: speed, memory and error on this machine, and comparisons of saved runs."""
