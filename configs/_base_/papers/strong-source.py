# The fair baseline, with the strong augmentation and EMA of ALDI++.
_base_ = "../methods/source.py"

method = "strong-source"
stages = dict(
    source=dict(
        added_hooks=[
            dict(type="StrongViewHook", erased=3),
            dict(type="DetectorEMAHook", momentum=0.0004),
        ]
    )
)
