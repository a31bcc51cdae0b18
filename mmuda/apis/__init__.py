"""What the commands do, for Python callers.

The imports are lazy, so that `inspect` and `convert` need no torch.
"""

lazy from mmuda.apis.adaptation import adapt
lazy from mmuda.apis.benchmarking import benchmark
lazy from mmuda.apis.conversion import convert
lazy from mmuda.apis.demo import run_demo
lazy from mmuda.apis.evaluation import evaluate
lazy from mmuda.apis.exporting import export
lazy from mmuda.apis.fetching import fetch
lazy from mmuda.apis.inspection import inspect
lazy from mmuda.apis.prediction import predict, stream_predictions
lazy from mmuda.apis.runs import test, train
