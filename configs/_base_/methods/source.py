# The dotted path lets mmengine's registry import the runner, with no custom_imports.
runner_type = "mmuda.engine.StagedRunner"
method = "source"
stages = dict(source=dict())
