"""The base of the models that wrap a plain mmdet detector for one adaptation stage."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import torch
from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample
from mmengine.model import BaseModel
from torch import Tensor, nn

from mmuda.config import Settings
from mmuda.models.taps import Tap

Losses = dict[str, Tensor]
DOMAINS = ("source", "target")


class Images(NamedTuple):
    pixels: Tensor  # (N, 3, H, W), normalised and padded
    samples: list[DetDataSample]


class DomainBatch(NamedTuple):
    source: Images
    target: Images
    others: Sequence[Images] = ()  # Labelled, in the order of the stage's `domains`.


class Adapter(BaseModel):
    """Computes a method's losses around `detector`, and predicts as that detector does.

    A subclass defines `optimized_parts`, and whichever loss methods its loop calls.
    """

    taps: Sequence[Tap] = ()  # The feature maps that it reads from inside the backbone.
    needs_trained_detector = False

    def __init__(self, detector: BaseDetector) -> None:
        super().__init__(data_preprocessor=detector.data_preprocessor)
        self.detector = detector

    @classmethod
    def missing_part(cls, model: Settings) -> str | None:
        """What the detector of this config lacks, if anything. `adapt` then skips the stage."""
        return None

    @classmethod
    def pop_critic_curves(cls, options: Settings, logged: dict[str, Any]) -> dict[str, Any]:
        """Take from a stage's log the curves that the report draws apart from the other losses."""
        return {}

    @abstractmethod
    def optimized_parts(self) -> dict[str, nn.Module]:
        """The weights of each optimizer, under its name in the stage's `optim_wrapper`."""

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = "tensor") -> Any:
        return self.detector(inputs, data_samples, mode)

    def prepare(self, *batches: dict[str, Any]) -> DomainBatch:
        """Normalise and pad the source's batch, the target's, and any other domain's."""
        ready = (self.data_preprocessor(batch, True) for batch in batches)
        source, target, *others = (Images(each["inputs"], each["data_samples"]) for each in ready)
        return DomainBatch(source, target, others)

    def start_from(self, earlier: Mapping[str, Tensor]) -> None:
        """Called once the detector has its starting weights, with the previous adapter's state."""

    def calibrate(self, source_batches: Iterator[dict[str, Any]]) -> None:
        """Called before a stage's first update, with a fixed sample of the labelled source."""

    def state_without_detector(self) -> dict[str, Tensor]:
        state = self.state_dict()
        return {key: value for key, value in state.items() if not key.startswith("detector.")}

    def use_ema(self, ema: BaseDetector) -> None:
        """Called with the EMA of the detector, if the stage keeps one."""

    def compile_networks(self, **options: Any) -> None:
        """Apply `torch.compile` to the detector's parts, except its RoI head.

        Compiled code doesn't see hooks that are added later. Methods put those on the RoI head and
        at their `taps`, so a module with a tap inside it is compiled child by child.
        """
        tapped = [f"backbone.{tap.module}" for tap in self.taps if tap.module]

        def compile_children(module: nn.Module, prefix: str) -> None:
            for name, child in module.named_children():
                if any(tap.startswith(f"{prefix}{name}.") for tap in tapped):
                    compile_children(child, f"{prefix}{name}.")
                elif name not in ("data_preprocessor", "roi_head") and list(child.children()):
                    child.forward = torch.compile(child.forward, **options)

        compile_children(self.detector, "")

    def reusing(self, features: Sequence[Tensor]) -> AbstractContextManager[None]:
        return reusing_features(self.detector, features)


@contextmanager
def reusing_features(detector: BaseDetector, features: Sequence[Tensor]) -> Iterator[None]:
    """Let a detector's own `loss` or `predict` run on features that are already computed."""
    detector.extract_feat = lambda _pixels: features
    try:
        yield
    finally:
        del detector.extract_feat
