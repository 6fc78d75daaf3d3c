"""SVMs, k-NN votes and calibrated probabilities."""
