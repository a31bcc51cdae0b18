# Wasserstein alignment: Phase 1 trains the backbone, and Phase 2 the RPN and the box head.
_base_ = "source.py"

method = "wasserstein"
stages = dict(
    global_align=dict(
        adapter=dict(type="GlobalAlignment", taps=[8], critic=dict(type="PatchCritic")),
        train_cfg=dict(type="GlobalAlignmentLoop", max_iters=330, warmup_iters=30, critic_steps=2),
        optim_wrapper=dict(
            critic=dict(optimizer=dict(type="Adam", lr=2e-4, betas=(0.0, 0.99))),
            backbone=dict(optimizer=dict(type="Adam", lr=3e-5, betas=(0.0, 0.99))),
        ),
        custom_hooks=[
            dict(type="FreezeHook", norm_layers=True),
            dict(type="DetectorEMAHook", momentum=0.02),
        ],
        auto_scale_lr=dict(base_batch_size=4),
    ),
    local_align=dict(
        adapter=dict(type="LocalAlignment", proposals=32, critic=dict(type="RoICritic")),
        train_cfg=dict(type="LocalAlignmentLoop", max_iters=100),
        optim_wrapper=dict(
            alignment=dict(
                optimizer=dict(type="Adam", lr=2e-4, betas=(0.0, 0.99)),
                paramwise_cfg=dict(custom_keys=dict(rpn_head=dict(lr_mult=0.1))),
            ),
            detection=dict(
                optimizer=dict(type="Adam", lr=2e-5, betas=(0.5, 0.99)),
                clip_grad=dict(max_norm=10),
            ),
        ),
        custom_hooks=[dict(type="ReversalRampHook"), dict(type="DetectorEMAHook", momentum=0.05)],
        auto_scale_lr=dict(base_batch_size=4),
    ),
)
