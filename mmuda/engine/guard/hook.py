"""Watch adaptation without target labels, and keep the checkpoint that looks best."""

import time
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from mmengine.dist import all_gather_object, is_main_process
from mmengine.hooks import Hook
from mmengine.registry import DATASETS

from mmuda.checkpoint.files import Checkpoint, read_checkpoint, write_checkpoint
from mmuda.config.files import plain
from mmuda.datasets.sampling import fixed_sample, objects_in
from mmuda.engine.guard.views import detect_in_views, guard_views
from mmuda.engine.hooks.progress import say
from mmuda.engine.stage.building import build_for_inference
from mmuda.engine.stage.snapshots import snapshot
from mmuda.evaluation.label_free import rate
from mmuda.models.dss import fold_scales
from mmuda.models.fast.folded_norm import fixed_weights

DEFAULTS = dict(images=48, checks=10)
BEST_FILE = "best.pth"
_SHORTEST_GAP = 10  # Iterations. Fewer cost less than a check does.
_SMALLEST_MARGIN = 4


class GuardHook(Hook):
    """Rates the weights that the stage would output `checks` times, on a sample of `images`.

    It keeps the stage's best checkpoint with its rating and, if it `acts`, stops a stage that has
    collapsed. Otherwise it only stops rating. `unadapted` has the `model` config and the
    `checkpoint` of the detector to compare with.
    """

    priority = "BELOW_NORMAL"  # After the EMA's update, and before any checkpoint.

    def __init__(
        self,
        dataset: dict[str, Any],
        unadapted: dict[str, Any],
        images: int,
        checks: int,
        flip: bool,
        acts: bool,
    ) -> None:
        self.dataset = DATASETS.build(plain(dataset))
        self.sample, self.views = fixed_sample(self.dataset, images), guard_views(flip)
        self.unadapted, self.checks, self.acts = unadapted, checks, acts
        self.ratings: list[dict[str, Any]] = []

    @property
    def collapsed(self) -> bool:
        return any(entry["verdict"] for entry in self.ratings)

    def after_load_checkpoint(self, runner: Any, checkpoint: Checkpoint) -> None:
        if runner._resume:
            self.ratings = ratings_in(checkpoint["meta"])
            runner.train_loop.stop_training = self.acts and self.collapsed

    def before_save_checkpoint(self, runner: Any, checkpoint: Checkpoint) -> None:
        checkpoint["meta"]["ratings"] = plain(self.ratings)

    def before_train(self, runner: Any) -> None:
        # Nothing of this is stored, since the target's files may change before a resume.
        self.images = [
            self.dataset[index] for index in self.sample[runner.rank :: runner.world_size]
        ]
        state = fold_scales(read_checkpoint(self.unadapted["checkpoint"])["state_dict"])
        detector = build_for_inference(self.unadapted["model"], state, self.unadapted["checkpoint"])
        self.baseline = self._detect(runner, detector)

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        done, length = runner.iter + 1, runner.max_iters
        checks = max(min(self.checks, length // _SHORTEST_GAP), 1)
        due = done * checks // length > runner.iter * checks // length
        if not due or self.collapsed or runner.train_loop.stop_training:
            return
        source = runner.train_dataloader.dataset
        classes = source.metainfo["classes"]
        runner.model.eval()  # The loop sets training mode again.
        if (detector := runner.handed_on) is not runner.detector:
            detector.eval()  # An adapter keeps its own detector's modes.
        detections = self._detect(runner, detector)
        value, margin, collapse = rate(detections, self.baseline, classes, _density(source))
        best = best_of(self.ratings)
        entry = dict(stage=runner.cfg.stage, iter=done, rating=value, verdict=collapse)
        entry["margin"] = max(margin, _SMALLEST_MARGIN)
        self.ratings.append(entry)
        runner.message_hub.update_scalar("train/guard_rating", value)
        if collapse and self.acts:
            runner.give_up(collapse)
        elif best is not best_of(self.ratings) and is_main_process():
            kept = snapshot(runner, resumable=False, meta=dict(iter=done))
            write_checkpoint(Path(runner.work_dir, BEST_FILE), kept)

    def stop(self, runner: Any, reason: str) -> None:
        if not self.collapsed:
            entry = dict(stage=runner.cfg.stage, iter=runner.iter + 1, rating=None, verdict=reason)
            self.ratings.append(entry)
        runner.train_loop.stop_training = True
        say(f"\nThe guard stopped '{runner.cfg.stage}' at iteration {runner.iter + 1}: {reason}.")

    def _detect(self, runner: Any, detector: Any) -> list[Any]:
        """Each sampled image's detections in every view. The ranks share the work."""
        began = time.monotonic()
        with torch.no_grad(), fixed_weights(detector), runner.wrappers[0].optim_context(detector):
            own = [detect_in_views(detector, image, self.views) for image in self.images]
        by_rank = all_gather_object(own)
        runner.checking_seconds += time.monotonic() - began
        return [by_rank[at % len(by_rank)][at // len(by_rank)] for at in range(len(self.sample))]


def best_of(ratings: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The latest checkpoint without evidence against it, if there is one.

    The evidence is a collapse, or a rating further than its margin below the highest one. The
    unadapted detector takes part, with its rating of 0.
    """
    sound = [entry for entry in ratings if not entry["verdict"]]
    highest = max([0, *(entry["rating"] for entry in sound)])
    return next((e for e in reversed(sound) if e["rating"] + e["margin"] >= highest), None)


def ratings_in(stored: dict[str, Any]) -> list[dict[str, Any]]:
    """The ratings of a stage's result, or of a checkpoint's `meta`.

    Those of release 0.3.0 have no margin, and another scale. Its stops stay, and the checkpoint
    that it kept counts as equal to the unadapted detector.
    """
    ratings = stored.get("ratings", [])
    old = [entry for entry in ratings if not entry["verdict"] and "margin" not in entry]
    if not old:
        return ratings
    highest = max(entry["rating"] for entry in old)
    *_, kept = (entry for entry in old if entry["rating"] >= highest - _SMALLEST_MARGIN)
    return [kept | dict(rating=0.0, margin=_SMALLEST_MARGIN), *(e for e in ratings if e["verdict"])]


def _density(source: Any) -> float:
    sample = range(0, len(source), len(source) // 200 + 1)
    return max(mean(len(objects_in(source, index)) for index in sample), 1)
