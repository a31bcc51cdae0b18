"""Score a stage's checkpoints on unlabelled target images, and keep the one to export."""

import time
from statistics import mean
from typing import Any

from mmengine.dataset import BaseDataset
from mmengine.dist import all_gather_object, is_main_process
from mmengine.hooks import Hook
from mmengine.registry import DATASETS

from mmuda.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from mmuda.config import plain
from mmuda.datasets.sampling import fixed_sample, objects_in
from mmuda.distributed import say
from mmuda.engine.guard.score import Detections, guard_score
from mmuda.engine.guard.selection import BEST_FILE, SMALLEST_MARGIN, best_check, migrated
from mmuda.engine.guard.views import detect_in_views, guard_views
from mmuda.engine.stage.snapshots import take_snapshot
from mmuda.engine.stage.spec import GuardCheck, GuardSpec
from mmuda.engine.stage.trainer import StageTrainer
from mmuda.inference.predictor import Predictor
from mmuda.models.fast.folded_norm import fixed_weights

_FEWEST_ITERS_PER_CHECK = 10  # Fewer iterations cost less than a check does.


class GuardHook(Hook):
    """Saves the stage's best checkpoint, and stops a stage that has collapsed if `spec.acts`."""

    priority = "BELOW_NORMAL"  # After the EMA's update, and before any checkpoint is saved.

    def __init__(self, spec: GuardSpec) -> None:
        self.spec = spec
        self.dataset = DATASETS.build(plain(spec.dataset))
        self.sample, self.views = fixed_sample(self.dataset, spec.images), guard_views(spec.flip)
        self.checks: list[GuardCheck] = []

    @property
    def collapsed(self) -> bool:
        return any(check["verdict"] for check in self.checks)

    def after_load_checkpoint(self, runner: StageTrainer, checkpoint: Checkpoint) -> None:
        if runner._resume:
            self.checks = migrated(checkpoint["meta"].get("ratings", []))
            runner.train_loop.stop_training = self.spec.acts and self.collapsed

    def before_save_checkpoint(self, runner: StageTrainer, checkpoint: Checkpoint) -> None:
        checkpoint["meta"]["ratings"] = plain(self.checks)

    def before_train(self, runner: StageTrainer) -> None:
        # None of this is stored, since the target's files may change before a resume.
        self.images = [self.dataset[at] for at in self.sample[runner.rank :: runner.world_size]]
        weights = self.spec.unadapted_weights
        state = read_checkpoint(weights)["state_dict"]
        self.baseline = self._detect(
            runner, Predictor.from_weights(self.spec.unadapted.model, state, weights)
        )

    def after_train_iter(self, runner: StageTrainer, **_: Any) -> None:
        done, length = runner.iter + 1, runner.max_iters
        count = max(min(self.spec.checks, length // _FEWEST_ITERS_PER_CHECK), 1)
        due = done * count // length > runner.iter * count // length
        if not due or self.collapsed or runner.train_loop.stop_training:
            return
        runner.model.eval()  # The loop sets training mode again.
        if (detector := runner.output_detector) is not runner.detector:
            detector.eval()
        source = runner.train_dataloader.dataset
        detections, classes = self._detect(runner, Predictor(detector)), source.metainfo["classes"]
        score, margin, collapse = guard_score(detections, self.baseline, classes, _density(source))
        check = GuardCheck(stage=runner.stage.name, iter=done, rating=score, verdict=collapse)
        check["margin"] = max(margin, SMALLEST_MARGIN)
        self.checks.append(check)
        runner.message_hub.update_scalar("train/guard_score", score)
        if collapse and self.spec.acts:
            runner.stop_diverged(collapse)
        elif best_check(self.checks) is check and is_main_process():
            checkpoint = take_snapshot(runner, resumable=False, meta=dict(iter=done))
            write_checkpoint(runner.stage.folder / BEST_FILE, checkpoint)

    def after_divergence(self, runner: StageTrainer, reason: str) -> None:
        name, done = runner.stage.name, runner.iter + 1
        if not self.collapsed:
            self.checks.append(GuardCheck(stage=name, iter=done, rating=None, verdict=reason))
        runner.train_loop.stop_training = True
        say(f"\nThe guard stopped '{name}' at iteration {done}: {reason}.")

    def _detect(self, runner: StageTrainer, predictor: Predictor) -> Detections:
        """Each sampled image's detections in every view. The ranks share the work."""
        began = time.monotonic()
        with fixed_weights(predictor.detector), runner.autocast():
            own = [detect_in_views(predictor, image, self.views) for image in self.images]
        by_rank = all_gather_object(own)
        runner.checking_seconds += time.monotonic() - began
        return [by_rank[at % len(by_rank)][at // len(by_rank)] for at in range(len(self.sample))]


def _density(source: BaseDataset) -> float:
    """Objects per image."""
    sample = range(0, len(source), len(source) // 200 + 1)
    return max(mean(len(objects_in(source, index)) for index in sample), 1)
