# The fair baseline: self-training's strong augmentation and EMA, without the target.
_base_ = "source.py"

method = "strong-source"
stages = dict(
    source=dict(
        added_hooks=[
            dict(type="StrongViewHook", jitter=0.6, blurred=0.2),
            dict(type="DetectorEMAHook", momentum=0.01),
        ]
    )
)
