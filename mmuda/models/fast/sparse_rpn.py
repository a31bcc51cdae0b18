"""An RPN's loss reads a few hundred anchors, so its gradient is zero at nearly every position."""

from typing import Any

import torch
from mmdet.models import RPNHead
from torch import Tensor
from torch.nn.functional import linear


class SparseRPNHead(RPNHead):
    """mmdet's RPN, whose backward pass visits only the positions that have a gradient."""

    @staticmethod
    def fits(head: Any) -> bool:
        return type(head) is RPNHead and head.num_convs == 1

    def forward_single(self, x: Tensor) -> tuple[Tensor, Tensor]:
        convs = (self.rpn_conv, self.rpn_cls, self.rpn_reg)
        weights = (weight for conv in convs for weight in conv.parameters())
        scores, deltas = _SparseBackward.apply(self, x, *weights)
        return scores, deltas

    def _bbox_post_process(self, results: Any, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        if results.scores.is_cpu:  # NMS takes quadratic time there, so run it level by level.
            cfg.nms.setdefault("split_thr", 2000)
        return super()._bbox_post_process(results, cfg, *args, **kwargs)


class _SparseBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, head: Any, x: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, *weights)
        hidden = head.rpn_conv(x).relu_()
        return head.rpn_cls(hidden), head.rpn_reg(hidden)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = ctx.saved_tensors
        _, channels, height, width = x.shape
        by_position = [gradient.permute(0, 2, 3, 1) for gradient in gradients]
        active = by_position[0].ne(0).any(3) | by_position[1].ne(0).any(3)
        image, row, column = at = active.nonzero(as_tuple=True)
        steps = torch.arange(-1, 2, device=x.device)
        rows, columns = row[:, None, None] + steps[:, None], column[:, None, None] + steps
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        pixels = (image[:, None, None] * height + rows) * width + columns
        pixels, inside = (pixels * inside).flatten(), inside.view(-1, 1)
        table = x.permute(0, 2, 3, 1).reshape(-1, channels)

        # The same three layers on those positions' 3x3 patches, for autograd to differentiate.
        with torch.enable_grad():
            leaves = [table[pixels] * inside, *weights]
            leaves = [leaf.detach().requires_grad_() for leaf in leaves]
            patches, *layers = (leaf.to(gradients[0].dtype) for leaf in leaves)
            kernel = layers[0].permute(0, 2, 3, 1).flatten(1)
            hidden = linear(patches.view(-1, 9 * channels), kernel, layers[1]).relu()
            outputs = [linear(hidden, layers[i].flatten(1), layers[i + 1]) for i in (2, 4)]
            of_patches, *of_weights = torch.autograd.grad(
                outputs, leaves, [gradient[at] for gradient in by_position]
            )
        of_table = torch.zeros_like(table).index_add_(0, pixels, of_patches * inside)
        return None, of_table.view(-1, height, width, channels).permute(0, 3, 1, 2), *of_weights
