# `auto` with one change at a time, and `mean-teacher` for as long as `auto` takes.
_base_ = "small.py"

pairs = {name: None for name in _base_.pairs if name not in ("dhaka-fog", "carla-dawn")}
pairs["dhaka-dawn"] = dict(methods=["mean-teacher-equal-time"])

_student = "stages.self_training."
methods = dict(_delete_=True, auto=dict(audit_guard=True)) | {
    name: dict(config=method, cfg_options=options)
    for name, method, options in (
        (
            "auto-no-labeller",  # A mean teacher takes the labeller's place.
            "auto",
            {
                "stages.labeller": None,
                _student + "model_labels": None,
                _student + "adapter.threshold": 0.7,
            },
        ),
        ("auto-no-recolouring", "auto", {_student + "adapter.recolour": 0}),
        ("auto-short-student", "auto", {_student + "train_cfg.max_iters": 500}),
        ("auto-no-rounds", "auto", {"stages.labeller.train_cfg.warmup_iters": 900}),
        ("auto-plain-source", "auto", {"stages.source.added_hooks": None}),
        ("auto-with-dss", "auto", {_student + "dss.mode": "project"}),
        (
            "mean-teacher-equal-time",
            "mean-teacher",
            {_student + "train_cfg.max_iters": 2800, _student + "custom_hooks.0.momentum": 0.004},
        ),
    )
}
