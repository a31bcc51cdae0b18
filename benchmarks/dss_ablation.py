"""Source-only training with SGD, for each mode of DSS under frozen and under training BN.

python -m benchmarks.dss_ablation DATA --out DIR [--rates high] [--recipes …] [--seeds …]
Each setting of --rates and --iters needs its own DIR.
"""

from benchmarks.adaptation import base_parser, run

SGD = [
    "optim_wrapper.optimizer.type=SGD",
    "optim_wrapper.optimizer.momentum=0.9",
    "optim_wrapper.optimizer.weight_decay=1e-4",
]
RATES = {
    "gentle": [
        "optim_wrapper.optimizer.lr=0.02",
        "optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mult=0.1",
    ],
    "high": ["optim_wrapper.optimizer.lr=0.01"],  # Five times as much in the backbone.
}
TRAINING_BN = ["model.backbone.norm_eval=False", "model.backbone.norm_cfg.requires_grad=True"]
# The preset's stem and first stage stay frozen, BN included, and a scale of 1 would break them.
LITERAL = ["dss.mode=normalize", "dss.scale=1.0", "dss.stages=[layer2,layer3,layer4]"]
MODES = {"plain": [], "project": ["dss.mode=project"], "normalize": ["dss.mode=normalize"]}
RECIPES = {
    **{f"frozen-bn-{mode}": options for mode, options in MODES.items()},
    **{f"training-bn-{mode}": options + TRAINING_BN for mode, options in MODES.items()},
    "training-bn-literal": LITERAL + TRAINING_BN,
}

if __name__ == "__main__":
    parser = base_parser(__doc__)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--iters", default="400")
    parser.add_argument("--rates", choices=RATES, default="gentle")
    args = parser.parse_args()
    common = [
        "--method",
        "source",
        "--iters",
        args.iters,
        "--cfg-options",
        *SGD,
        *RATES[args.rates],
    ]
    run(args, {name: common + RECIPES[name] for name in args.recipes})
