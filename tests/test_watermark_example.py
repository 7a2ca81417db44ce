from watermark import Story


def test_the_mark_is_found_and_accuracy_recovers_both_ways():
    story = Story(n_images=600, epochs=6)
    pipe = story.find()
    erased, refitted = story.repair(pipe, story.name(pipe))
    assert "pink mark" in str(pipe[-1].rules_)
    marked = erased.loc["with the concept"]
    assert marked["before"] < 0.5 < marked["after"]
    assert refitted.loc[["with the concept", "without the concept"], "after"].min() > 0.75
    assert story.retrain() > 0.75
