"""Phase 1 (Algorithm 1): align the target backbone's feature maps with the source backbone's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, repeat
from typing import Any

import torch
from mmdet.models import BaseDetector
from mmengine.registry import LOOPS, MODELS
from torch import Tensor, nn

from mmuda.config import Settings
from mmuda.engine.stage.loops import AdaptationLoop, LogVars
from mmuda.engine.stage.trainer import StageTrainer
from mmuda.errors import UserError
from mmuda.methods.wasserstein.base import Features, WassersteinAdapter
from mmuda.models.adapter import DomainBatch, Images, Losses
from mmuda.models.means import mean_inside_images
from mmuda.models.taps import find_tap, tapping


@LOOPS.register_module()
class GlobalAlignmentLoop(AdaptationLoop):
    """Alternates the critic's steps with one step of the target backbone.

    Args:
        critic_steps: The critic's steps for each step of the backbone; s_d in the paper.
        warmup_iters: For this many iterations, only the critic learns.
        fresh_batches: Whether every step draws its own batch, as in the paper. Otherwise the steps
            of an iteration share one batch, and one forward pass through the backbones.
    """

    positive_options = ("critic_steps",)

    def __init__(
        self,
        runner: StageTrainer,
        dataloader: Any,
        max_iters: int,
        val_interval: int | None = None,
        critic_steps: int = 2,
        warmup_iters: int = 0,
        fresh_batches: bool = False,
    ) -> None:
        super().__init__(runner, dataloader, max_iters, val_interval)
        self.critic_steps, self.warmup_iters = critic_steps, warmup_iters
        self.fresh_batches = fresh_batches

    def update(self, batches: Iterator[DomainBatch]) -> LogVars:
        """Train the critic, then move the target backbone towards the source features."""
        steps = self._batches_of_each_step(batches)
        for step in islice(steps, self.critic_steps):
            log_vars = self.step("critic", (batch.critic_loss() for batch in step))  # Equation 4
        if self.iter < self.warmup_iters:
            return log_vars
        losses = (batch.alignment_loss() for batch in next(steps))  # Equation 5
        return log_vars | self.step("backbone", losses)

    def _batches_of_each_step(self, batches: Iterator[DomainBatch]) -> Iterator[list[CachedBatch]]:
        # Holding the graphs of several batches would undo the memory that accumulation saves.
        alone = self.runner.accumulation_steps == 1
        keep_graph = alone and not self.fresh_batches and self.iter >= self.warmup_iters
        while True:
            step = [CachedBatch(self.model, batch, keep_graph) for batch in self.draw(batches)]
            yield from [step] if self.fresh_batches else repeat(step)


@dataclass
class CachedBatch:
    """A batch whose feature maps are computed on first use, and then serve every later step."""

    model: GlobalAlignment
    batch: DomainBatch
    keep_graph: bool

    @cached_property
    def features(self) -> tuple[Features, Features]:
        with torch.set_grad_enabled(self.keep_graph):
            return self.model.source_features(self.batch), self.model.target_features(self.batch)

    def critic_loss(self) -> Losses:
        source, target = self.features
        return self.model.critic_loss(source, target.detach())

    def alignment_loss(self) -> Losses:
        target = self.features[1] if self.keep_graph else self.model.target_features(self.batch)
        return self.model.alignment_loss(target)


@MODELS.register_module()
class GlobalAlignment(WassersteinAdapter):
    """Each of `taps`, a stride or the name of a backbone layer, gets its own `critic`."""

    def __init__(self, detector: BaseDetector, critic: Settings, taps: Sequence[int | str]) -> None:
        super().__init__(detector, trained=["backbone"])
        self.taps = [find_tap(self.source_backbone, where) for where in taps]
        self.critics = nn.ModuleList(
            MODELS.build(critic, default_args=dict(in_channels=tap.channels)) for tap in self.taps
        )
        probe = self._features(detector.backbone, Images(torch.zeros(1, 3, 256, 256), []))
        if not any(level.requires_grad for level in probe.maps):
            raise UserError(
                "Global alignment has nothing to train: the backbone is frozen up to the feature "
                "map that it aligns. Lower stages.global_align.model.backbone.frozen_stages, or "
                "choose a later map in stages.global_align.adapter.taps."
            )

    def optimized_parts(self) -> dict[str, nn.Module]:
        return {"critic": self.critics, "backbone": self.detector.backbone}

    def source_features(self, batch: DomainBatch) -> Features:
        return self._features(self.source_backbone, batch.source)

    def target_features(self, batch: DomainBatch) -> Features:
        return self._features(self.detector.backbone, batch.target)

    def mean_score(self, features: Features) -> Tensor:
        pairs = zip(self.critics, features.maps, strict=True)
        scores = [mean_inside_images(critic(level), features.samples) for critic, level in pairs]
        return torch.stack(scores).mean()

    def alignment_loss(self, target: Features) -> Losses:
        """Equation 5."""
        return {"loss_alignment": -self.mean_score(target)}

    def _features(self, backbone: nn.Module, images: Images) -> Features:
        with tapping(backbone, self.taps, then_stop=True) as maps:
            backbone(images.pixels)
        return Features([maps[tap] for tap in self.taps], images.samples)
