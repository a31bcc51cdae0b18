"""Imported by the ranks of a distributed test run."""

import os
import signal
from pathlib import Path

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS


@HOOKS.register_module()
class RankProbeHook(Hook):
    """Saves each rank's own weights, and the images that it trained on."""

    def before_train(self, runner):
        self.start = {key: value.clone() for key, value in runner.model.named_parameters()}
        self.images, self.boxes = [], []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.images += [sample.img_path for sample in data_batch["data_samples"]]
        self.boxes.append(sum(len(sample.gt_instances) for sample in data_batch["data_samples"]))
        if os.environ.get("PROBE_KILLS") == str(runner.rank):
            os.kill(os.getpid(), signal.SIGKILL)

    def after_train(self, runner):
        probe = dict(start=self.start, end=dict(runner.model.state_dict()), images=self.images)
        probe["boxes"] = self.boxes
        torch.save(probe, Path(runner.work_dir, f"rank{runner.rank}.pt"))
