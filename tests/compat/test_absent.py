import importlib

import pytest

import symbind as mx


@pytest.mark.parametrize(
    "use",
    [
        lambda: importlib.import_module("symbind.contrib.text.vocab").Vocabulary(),
        lambda: type("Softmax", (mx.operator.NumpyOp,), {})(),
        lambda: mx.module.executor_group.DataParallelExecutorGroup(),
        lambda: mx.np.zeros(1),
        lambda: mx.npx.set_np(),
        lambda: mx.test_utils.get_im2rec_path(),
    ],
)
def test_what_is_absent_points_to_the_differences(use):
    with pytest.raises(mx.MXNetError, match=r"not available: .* docs/differences\.md"):
        use()
