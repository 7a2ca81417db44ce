from watermark import close_the_loop


def test_the_mark_is_seen_and_accuracy_recovers():
    found = close_the_loop(n_images=800, epochs=6)
    assert found.on_the_mark > 0.9
    assert found.accuracy_before < 0.4
    assert found.accuracy_after > 0.75
