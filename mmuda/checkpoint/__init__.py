"""Read and write checkpoints, and load their weights. Importing this registers our readers."""

from mmuda.checkpoint import loaders
from mmuda.checkpoint.files import Checkpoint, classes_of, read_checkpoint, write_checkpoint
from mmuda.checkpoint.weights import init_weights, load_weights
from mmuda.compat import hub_timeout
