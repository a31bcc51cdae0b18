"""Watch adaptation without target labels, and keep the checkpoint that looks best."""

import json
import time
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_flip
from mmengine.dist import all_gather_object, is_main_process
from mmengine.hooks import Hook
from mmengine.registry import DATASETS

from mmuda.datasets.sampling import fixed_sample, objects_in
from mmuda.engine.checkpoints import Checkpoint, write_checkpoint
from mmuda.engine.config_io import plain
from mmuda.engine.console import say
from mmuda.engine.stage_state import snapshot
from mmuda.evaluation.label_free import NOISE, rate
from mmuda.evaluation.rows import as_rows
from mmuda.files import write_json
from mmuda.models.fast.folded_norm import fixed_weights

DEFAULTS = dict(images=48, checks=10)
BEST_FILE = "best.pth"
UNADAPTED_FILE = "guard_unadapted.json"
_SHORTEST_GAP = 10  # Iterations. Fewer cost less than a check does.


class GuardHook(Hook):
    """Rates what the stage would hand on `checks` times, on a fixed sample of `images`.

    It keeps the stage's best checkpoint with its rating and, if it `acts`, stops a stage that has
    collapsed. Otherwise it only stops rating.
    """

    priority = "BELOW_NORMAL"  # After the average's update, and before any checkpoint.

    def __init__(
        self, dataset: dict[str, Any], run: Path, images: int, checks: int, acts: bool
    ) -> None:
        self.acts = acts
        self.dataset = DATASETS.build(plain(dataset))
        self.sample = fixed_sample(self.dataset, images)
        self.unadapted_file, self.checks = run / UNADAPTED_FILE, checks
        self.ratings: list[dict[str, Any]] = []

    @property
    def collapsed(self) -> bool:
        return any(entry["verdict"] for entry in self.ratings)

    def after_load_checkpoint(self, runner: Any, checkpoint: Checkpoint) -> None:
        if runner._resume:
            self.ratings = checkpoint["meta"].get("ratings", [])
            runner.train_loop.stop_training = self.acts and self.collapsed

    def before_save_checkpoint(self, runner: Any, checkpoint: Checkpoint) -> None:
        checkpoint["meta"]["ratings"] = plain(self.ratings)

    def before_train(self, runner: Any) -> None:
        known = all(all_gather_object(self.unadapted_file.exists()))
        self.unadapted = (
            json.loads(self.unadapted_file.read_bytes()) if known else self._look(runner)
        )
        if is_main_process() and not known:
            write_json(self.unadapted_file, self.unadapted)

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        done, length = runner.iter + 1, runner.max_iters
        checks = max(min(self.checks, length // _SHORTEST_GAP), 1)
        due = done * checks // length > runner.iter * checks // length
        if not due or self.collapsed or runner.train_loop.stop_training:
            return
        source = runner.train_dataloader.dataset
        classes = source.metainfo["classes"]
        value, collapse = rate(self._look(runner), self.unadapted, classes, _density(source))
        best = best_of(self.ratings)
        entry = dict(stage=runner.cfg.stage, iter=done, rating=value, verdict=collapse)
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

    def _look(self, runner: Any) -> list[Any]:
        """Each image's detections, as it is and mirrored, as rows of box, score and class."""
        began = time.monotonic()
        runner.model.eval()  # The loop sets training mode again.
        detector = runner.handed_on
        if detector is not runner.detector:  # An adapter keeps its own detector's modes.
            detector.eval()
        with torch.no_grad(), fixed_weights(detector), runner.wrappers[0].optim_context(detector):
            mine = self.sample[runner.rank :: runner.world_size]
            found = {index: _both_ways(detector, self.dataset[index]) for index in mine}
        found = {index: views for part in all_gather_object(found) for index, views in part.items()}
        runner.checking_seconds += time.monotonic() - began
        return [found[index] for index in self.sample]


def best_of(ratings: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The latest checkpoint that had not collapsed, and that rates within noise of the highest."""
    sound = [entry for entry in ratings if not entry["verdict"]]
    highest = max((entry["rating"] for entry in sound), default=0)
    return next((entry for entry in reversed(sound) if entry["rating"] >= highest - NOISE), None)


def _density(source: Any) -> float:
    sample = range(0, len(source), len(source) // 200 + 1)
    return max(mean(len(objects_in(source, index)) for index in sample), 1)


def _both_ways(detector: Any, image: dict[str, Any]) -> list[list[list[float]]]:
    pixels, meta = image["inputs"], image["data_samples"].metainfo
    samples = [DetDataSample(metainfo=meta) for _ in range(2)]
    batch = detector.data_preprocessor(dict(inputs=[pixels, pixels.flip(2)], data_samples=samples))
    found = detector.predict(batch["inputs"], batch["data_samples"], rescale=False)
    plain_view, mirrored = (sample.pred_instances for sample in found)
    mirrored.bboxes = bbox_flip(mirrored.bboxes, pixels.shape[1:])
    return [as_rows(view).tolist() for view in (plain_view, mirrored)]
