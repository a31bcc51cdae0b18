from copy import deepcopy

import pytest
import torch

from mmuda.engine.stage.optim import build_synced_wrapper

OPTIMIZERS = [dict(type="AdamW", lr=0.1), dict(type="SGD", lr=0.1, momentum=0.9)]


def descend(layer, wrapper, seed):
    for pixels in torch.randn(3, 2, 4, 6, 6, generator=torch.Generator().manual_seed(seed)):
        wrapper.update_params(layer(pixels).square().mean())


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("layouts", ["LL", "CL", "LC"])
def test_fused_steps_equal_plain_ones_when_resumed_in_any_layout(optimizer, layouts):
    formats = dict(C=torch.contiguous_format, L=torch.channels_last)
    reference = torch.nn.Conv2d(4, 5, 3)
    layer, state = deepcopy(reference), None
    plain = build_synced_wrapper(reference, dict(optimizer=dict(optimizer, fused=False)))
    for seed, layout in enumerate(layouts):
        layer.to(memory_format=formats[layout])
        fused = build_synced_wrapper(layer, dict(optimizer=optimizer))
        if state:
            fused.load_state_dict(state)
        descend(layer, fused, seed)
        descend(reference, plain, seed)
        state = fused.state_dict()
    assert layer.weight.is_contiguous(memory_format=formats[layouts[-1]])
    torch.testing.assert_close(layer.weight, reference.weight)
