# The DSS paper's framework: BDC-Faster, with Domain-Specific Suppression in the backbone.
_base_ = "bdc.py"

method = "dss"
stages = dict(joint=dict(dss=dict(mode="project", strength=1.0)))
