"""Work that is shared between threads."""

import pytest

from symbind.base.threads import on_all_cores


def test_results_keep_their_order_and_the_first_error_is_raised():
    assert on_all_cores(int, list(map(str, range(100)))) == list(range(100))
    with pytest.raises(ValueError, match="first"):
        on_all_cores(int, ["0", "first", "second", "3"])
