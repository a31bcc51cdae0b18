"""Run a config's stages. Importing this package registers all of mmuda's types."""

# The one import that points up the layers: configs name the methods' parts, but not their modules.
import mmuda.methods
from mmuda.datasets import benchmarks
from mmuda.engine.hooks import training
from mmuda.engine.run.runner import StagedRunner
from mmuda.engine.stage.loops import AdaptationLoop, JointLoop
