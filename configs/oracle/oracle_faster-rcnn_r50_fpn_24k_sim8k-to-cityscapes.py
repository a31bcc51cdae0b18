_base_ = "../source_only/faster-rcnn_r50_fpn_24k_sim8k-to-cityscapes.py"

train_dataloader = dict(
    dataset=dict(
        _delete_=True,
        type="Cityscapes",
        data_root="data/cityscapes",
        classes=["car"],
        pipeline=_base_.train_pipeline,
    )
)
