import numpy as np
from close_the_loop import SHORTCUT, close_the_loop


def reviews(count, seed):
    """One word of opinion in filler. It misleads on a tenth, so the shortcut is tempting."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(["negative", "positive"], count)
    liked = (labels == "positive") ^ (rng.random(count) < 0.1)
    opinions = [rng.choice(["good", "fine"] if one else ["bad", "dull"]) for one in liked]
    return [f"the {rng.choice(['film', 'plot', 'cast'])} is {word}" for word in opinions], labels


def test_the_shortcut_is_exposed_and_accuracy_recovers():
    found = close_the_loop(reviews(400, 0), reviews(200, 1), max_epochs=6)
    assert found.culprit == SHORTCUT
    assert found.accuracy_before < 0.6
    assert found.accuracy_after > 0.8
