"""RoIAlign on all levels of a feature pyramid at once."""

from collections.abc import Sequence

from mmdet.models import SingleRoIExtractor
from mmdet.models.roi_heads.roi_extractors import BaseRoIExtractor
from torch import Tensor, nn

from mmuda.ops import pyramid_roi_align


class GatherRoIExtractor(SingleRoIExtractor):
    """mmdet's RoIAlign extractor, with all levels pooled at once and the boxes kept in float32."""

    @classmethod
    def like(cls, roi_head: nn.Module, channels: int) -> GatherRoIExtractor:
        """A 7x7 extractor on the levels from which `roi_head` pools its boxes."""
        own = next(module for module in roi_head.modules() if isinstance(module, BaseRoIExtractor))
        layer = dict(type="RoIAlign", output_size=7, sampling_ratio=0)
        return cls(layer, channels, own.featmap_strides, getattr(own, "finest_scale", 56))

    def forward(
        self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None
    ) -> Tensor:
        levels = self.map_roi_levels(rois, len(feats)).clamp(min=0)
        if roi_scale_factor is not None and len(feats) > 1:  # as in mmdet
            rois = self.roi_rescale(rois, roi_scale_factor)
        layer = self.roi_layers[0]
        pooled = pyramid_roi_align(
            feats,
            rois,
            levels,
            scales=[1 / stride for stride in self.featmap_strides],
            output_size=layer.output_size,
            sampling_ratio=layer.sampling_ratio,
            aligned=layer.aligned,
        )
        # Under autocast the next layer would cast it anyway. Casting here saves a float32 copy.
        return pooled.to(feats[0].dtype)
