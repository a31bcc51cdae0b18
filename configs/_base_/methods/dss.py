_base_ = "bdc.py"

method = "dss"
stages = dict(joint=dict(dss=dict(mode="project", strength=1.0)))
