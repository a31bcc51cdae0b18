_base_ = "../methods/source.py"

method = "wasserstein"
stages = dict(
    global_align=dict(
        adapter=dict(
            type="GlobalAlignment",
            taps=[16],
            critic=dict(
                type="PatchCritic", channels=[512, 128, 128], strides=[2, 2, 1], max_pool=True
            ),
        ),
        train_dataloader=dict(batch_size=20),
        train_cfg=dict(
            type="GlobalAlignmentLoop",
            max_iters=600,
            val_interval=150,
            critic_steps=5,
            fresh_batches=True,
        ),
        optim_wrapper=dict(
            critic=dict(optimizer=dict(type="Adam", lr=2e-4, betas=(0.0, 0.99))),
            backbone=dict(optimizer=dict(type="Adam", lr=2e-4, betas=(0.0, 0.99))),
        ),
        custom_hooks=[dict(type="FreezeHook", patterns=["backbone.features.[025].*"])],
        auto_scale_lr=dict(base_batch_size=20),
    ),
    local_align=dict(
        adapter=dict(type="LocalAlignment", proposals=128, critic=dict(type="RoICritic")),
        train_dataloader=dict(batch_size=14),
        train_cfg=dict(type="LocalAlignmentLoop", max_iters=600, val_interval=150),
        optim_wrapper=dict(
            alignment=dict(optimizer=dict(type="Adam", lr=2e-4, betas=(0.0, 0.99))),
            detection=dict(
                optimizer=dict(type="Adam", lr=2e-4, betas=(0.5, 0.99)), clip_grad=dict(max_norm=1)
            ),
        ),
        auto_scale_lr=dict(base_batch_size=14),
    ),
)
