"""What may name a stream or a split."""

import pytest

from tokenloom.config.values import check_name, folded


def test_a_name_may_have_the_joiners_that_its_script_needs():
    name = "\u0dc1\u0dca\u200d\u0dbb\u0dd3"
    assert check_name(name) == name
    assert folded(name) == folded(name.replace("\u200d", ""))


def test_a_long_name_is_told_that_it_is_too_long():
    with pytest.raises(ValueError, match="shorten it to 200 bytes"):
        check_name("a" * 300)
