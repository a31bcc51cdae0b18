"""The base of the models that wrap a plain mmdet detector for one adaptation stage."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample
from mmengine.model import BaseModel
from torch import Tensor, nn

from mmuda.models.taps import Tap

Losses = dict[str, Tensor]


class Images(NamedTuple):
    pixels: Tensor  # (N, 3, H, W), normalised and padded
    samples: list[DetDataSample]


class DomainBatch(NamedTuple):
    source: Images
    target: Images
    others: Sequence[Images] = ()  # Labelled, in the order of the stage's `domains`.


class Adapter(BaseModel):
    """Computes a method's losses around `detector`, and predicts as that detector does."""

    taps: Sequence[Tap] = ()  # The feature maps that it reads from inside the backbone.

    def __init__(self, detector: BaseDetector) -> None:
        super().__init__(data_preprocessor=detector.data_preprocessor)
        self.detector = detector

    @abstractmethod
    def optimized_parts(self) -> dict[str, nn.Module]:
        """The weights of each optimizer, under its name in the stage's `optim_wrapper`."""

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = "tensor") -> Any:
        return self.detector(inputs, data_samples, mode)

    def prepare(self, *batches: dict[str, Any]) -> DomainBatch:
        """From the source's batch, the target's, and any other domain's."""
        ready = (self.data_preprocessor(batch, True) for batch in batches)
        source, target, *others = (Images(each["inputs"], each["data_samples"]) for each in ready)
        return DomainBatch(source, target, others)

    def take_over(self, earlier: Mapping[str, Tensor]) -> None:
        """Called once the detector has its starting weights, with the last stage's `own_state`."""

    def calibrate(self, source_batches: Iterator[dict[str, Any]]) -> None:
        """Called before a stage's first update, with a fixed sample of the labelled source."""

    def own_state(self) -> dict[str, Tensor]:
        """The state beside the detector's."""
        state = self.state_dict()
        return {key: value for key, value in state.items() if not key.startswith("detector.")}

    def use_average(self, average: nn.Module) -> None:
        """Called with the running average of the detector, if the stage keeps one."""

    def compile_networks(self, **options: Any) -> None:
        """Apply `torch.compile` to the detector's parts, but for its RoI head.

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
        return reusing(self.detector, features)


@contextmanager
def reusing(detector: Any, features: Sequence[Tensor]) -> Iterator[None]:
    """Let a detector's own `loss` or `predict` run on features that are already computed."""
    detector.extract_feat = lambda _pixels: features
    try:
        yield
    finally:
        del detector.extract_feat


class TwoBackboneAdapter(Adapter):
    """The source goes through a frozen backbone of its own, the target through the detector's.

    Only the detector's modules in `trained` learn, and what its config freezes stays frozen.
    """

    def __init__(self, detector: BaseDetector, trained: Sequence[str]) -> None:
        super().__init__(detector)
        detector.eval()  # Some backbones apply `frozen_stages` only when their mode is set.
        for name, weight in detector.named_parameters():
            weight.requires_grad &= name.partition(".")[0] in trained
        self.source_backbone = deepcopy(detector.backbone).requires_grad_(False)

    def take_over(self, earlier: Mapping[str, Tensor]) -> None:
        prefix = "source_backbone."
        kept = {key.removeprefix(prefix): earlier[key] for key in earlier if key.startswith(prefix)}
        self.source_backbone.load_state_dict(kept or self.detector.backbone.state_dict())

    def train(self, mode: bool = True) -> TwoBackboneAdapter:
        """Loops call this on every iteration. It spares the backbones and the neck, so that their
        BN statistics stay fixed."""
        self.training = mode
        frozen = (
            self.source_backbone,
            self.detector.backbone,
            getattr(self.detector, "neck", None),
        )
        for module in (*self.children(), *self.detector.children()):
            if module is not self.detector and module not in frozen:
                module.train(mode)
        return self
