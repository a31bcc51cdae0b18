# With context, the discriminators are part of the detector, which needs them at inference.
_base_ = "swda.py"

stages = dict(
    joint=dict(
        model=dict(type="WithContext", context=_base_.stages.joint.adapter.heads.to_dict()),
        adapter=dict(heads=dict(local=None, image=None)),
        fresh_weights=["context.*"],
    )
)
