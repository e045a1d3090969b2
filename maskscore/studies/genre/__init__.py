"""One character-level LSTM for each genre or author."""
