"""The parts of a run as scikit-learn transformers, which need no cluster and no store."""
