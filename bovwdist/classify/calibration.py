"""From a classifier's scores to probabilities: a softmax whose inverse temperature is fitted on held-out images."""

import numpy as np

DEFAULT_INVERSE_TEMPERATURE = 2.0  # where no image could be held out


def probabilities(scores: np.ndarray, inverse_temperature: float) -> np.ndarray:
    odds = np.exp(inverse_temperature * (scores - scores.max(axis=1, keepdims=True)))
    return odds / odds.sum(axis=1, keepdims=True)


def fit_inverse_temperature(scores: np.ndarray, labels: np.ndarray) -> float:
    """Maximise the likelihood. As in Platt's method the truth is doubted a little, so no result is certain."""
    count, classes = scores.shape
    if not count:
        return DEFAULT_INVERSE_TEMPERATURE
    scores = scores.astype(np.float64)
    doubt = 1 / (count + 2)
    true_scores = scores[np.arange(count), labels]
    other_scores = scores.sum(axis=1) - true_scores
    target = np.mean((1 - doubt) * true_scores + doubt * other_scores / (classes - 1))
    low, high = 1e-2, 1e3
    for _ in range(16):  # the expected score rises with the inverse temperature, and meets the target at the optimum
        middle = float(np.sqrt(low * high))
        too_sharp = np.vecdot(probabilities(scores, middle), scores).mean() > target
        low, high = (low, middle) if too_sharp else (middle, high)
    return float(np.sqrt(low * high))
