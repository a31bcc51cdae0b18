"""What DSS adds to a training step: python -m benchmarks.dss_cost DATA [--preset r50] [--amp]

Each mode's model takes the same batch in turn, so that a change in the machine's speed hits all.
"""

import random
import statistics
import time
from argparse import ArgumentParser
from copy import deepcopy

import torch
from mmengine.config import ConfigDict
from mmengine.device import get_device
from mmengine.registry import init_default_scope
from mmengine.runner import Runner

from mmuda.checkpoint import init_weights
from mmuda.choices import DETECTORS
from mmuda.config import read_config
from mmuda.engine.run.stage_configs import AMP
from mmuda.engine.stage.building import build_model, build_optimizers
from mmuda.models import convert_to_dss
from mmuda.models.fast.speed_up import speed_up

WARM_UP = 2


def main(data: str, preset: str, amp: bool, steps: int, batch_size: int) -> None:
    init_default_scope("mmdet")
    cfg = ConfigDict(read_config(DETECTORS[preset]))
    cfg.train_dataloader.update(batch_size=batch_size, dataset=dict(data_root=data))
    cfg.optim_wrapper.optimizer.lr = 0.0  # Equal weights give equal proposals, and so equal work.
    if amp:
        cfg.optim_wrapper.type = AMP
    plain = build_model(cfg)
    init_weights(plain)
    models = {mode: deepcopy(plain).to(get_device()) for mode in ("plain", "project", "normalize")}
    for mode, model in models.items():
        if mode != "plain":
            convert_to_dss(model.get_submodule("backbone"), mode=mode)
        speed_up(model.train())
    wrappers = {mode: build_optimizers(models[mode], cfg.optim_wrapper) for mode in models}

    seconds: dict[str, list[float]] = {mode: [] for mode in models}
    batch = next(iter(Runner.build_dataloader(cfg.train_dataloader, seed=0)))
    for step in range(WARM_UP + steps):
        for mode in random.Random(step).sample(list(models), len(models)):
            inputs = deepcopy(batch)
            torch.manual_seed(step)
            start = time.perf_counter()
            models[mode].train_step(inputs, wrappers[mode])["loss"].item()  # type: ignore[operator]
            seconds[mode].append(time.perf_counter() - start)
    for mode, times in seconds.items():
        pairs = list(zip(times, seconds["plain"], strict=True))[WARM_UP:]
        low, median, high = statistics.quantiles([100 * (ours / base - 1) for ours, base in pairs])
        print(
            f"{mode:<10}{statistics.median(times):.3f} s a step, {median:+.1f}%",
            f"(quartiles {low:+.1f}, {high:+.1f})",
        )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--preset", choices=DETECTORS, default="tiny")
    parser.add_argument("--amp", action="store_true")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--batch-size", type=int, default=4)
    main(**vars(parser.parse_args()))
