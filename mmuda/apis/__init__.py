"""What the commands do, for Python callers."""

from mmuda.apis.adaptation import adapt
from mmuda.apis.demo import run_demo
from mmuda.apis.inference import evaluate, predict
from mmuda.apis.runs import export, test, train

__all__ = ["adapt", "evaluate", "export", "predict", "run_demo", "test", "train"]
