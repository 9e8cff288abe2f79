"""Methods that model cells as a Markov chain."""
