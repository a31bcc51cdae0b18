import pytest
from helpers import changed, weights

from mmuda.apis import evaluate, run_demo
from mmuda.choices import METHODS

pytestmark = pytest.mark.gpu


def test_the_demo_gains_ten_points(tmp_path):
    stages = run_demo(tmp_path)["stages"]
    assert stages[-1]["target_ap50"] >= stages[0]["target_ap50"] + 10


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"source", "strong-source"}))
def test_a_method_adapts_in_mixed_precision(quick_adapt, scenes, tmp_path, method, dtype):
    options = {"optim_wrapper.type": "AmpOptimWrapper", "optim_wrapper.dtype": dtype}
    quick_adapt(tmp_path, method=method, iters=200, cfg_options=options)
    assert changed(weights(tmp_path / "source/final.pth"), weights(tmp_path / "detector.pth"))
    assert evaluate(tmp_path, scenes.val)["ap50"] > 20
