# Training on the source alone, and the base of every method.

# The runner's dotted path lets mmengine's registry import it without `custom_imports`.
runner_type = "mmuda.engine.StagedRunner"
method = "source"
stages = dict(source=dict())
