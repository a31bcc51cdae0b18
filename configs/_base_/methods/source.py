# The dotted path lets mmdet's own tools/train.py import the runner, with no custom_imports.
runner_type = "mmuda.engine.StagedRunner"
method = "source"
stages = dict(source=dict())
