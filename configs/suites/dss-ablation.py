# Source-only training with SGD, for each mode of DSS under frozen and under training BN.
_base_ = "small.py"

iters = 400
cfg_options = {
    "optim_wrapper.optimizer": dict(type="SGD", lr=0.02, momentum=0.9, weight_decay=1e-4),
    "optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mult": 0.1,
}
pairs = {name: None for name in _base_.pairs if name not in ("dhaka-fog", "carla-dawn")}

_training = {"model.backbone.norm_eval": False, "model.backbone.norm_cfg.requires_grad": True}
# The preset's stem and first stage stay frozen, BN included, and a scale of 1 would break them.
_literal = dict(mode="normalize", scale=1.0, stages=["layer2", "layer3", "layer4"])
methods = dict(_delete_=True) | {
    name: dict(config="source", cfg_options=options)
    for name, options in {
        "frozen-bn-project": {"dss.mode": "project"},
        "frozen-bn-normalize": {"dss.mode": "normalize"},
        "training-bn-plain": _training,
        "training-bn-project": _training | {"dss.mode": "project"},
        "training-bn-normalize": _training | {"dss.mode": "normalize"},
        "training-bn-literal": _training | {"dss": _literal},
    }.items()
}
