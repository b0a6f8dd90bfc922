"""A step is tested like any other function. Run these with `pytest`."""

from steps import no_shouting


def test_ordinary_text_is_kept():
    assert no_shouting("The BBC came to film the mill.") is None


def test_a_text_of_capitals_is_dropped_with_its_reason():
    assert no_shouting("BUY WOOL NOW") == "capitals"


def test_the_share_can_be_set():
    assert no_shouting("Half OFF", most=0.9) is None


def test_a_text_without_letters_is_kept():
    assert no_shouting("1, 2, 3") is None
