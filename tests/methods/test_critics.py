from itertools import pairwise

import pytest
import torch
from mmdet.structures import DetDataSample

from mmuda.methods.wasserstein.critics import PatchCritic, RoICritic
from mmuda.models.gradient_reversal import GradientReversal
from mmuda.models.means import mean_inside_images

CRITICS = [lambda: PatchCritic(4, channels=(16, 16)), lambda: RoICritic(4, channels=16)]


def fit(critic, shift, steps=200):
    """The estimated distance between N(0, 1) and N(shift, 1)."""

    def distance(count):
        source, target = torch.randn(2, count, 4, 7, 7)
        return critic(source).mean() - critic(target + shift).mean()

    optimizer = torch.optim.Adam(critic.parameters(), 3e-3, betas=(0.0, 0.99))
    for _ in range(steps):
        optimizer.zero_grad()
        (-distance(16)).backward()
        optimizer.step()
    return distance(2000).item()


@pytest.mark.parametrize("build", CRITICS)
def test_the_estimate_grows_with_the_true_distance(build):
    same, *apart = (fit(build(), shift) for shift in (0, 0.5, 1, 2))
    assert abs(same) < 0.1 * apart[0]
    assert all(1.4 < far / near < 3 for near, far in pairwise(apart))  # W1 doubles each time.


@pytest.mark.parametrize("build", CRITICS)
def test_every_layer_has_spectral_norm_one_after_training(build):
    critic = build()
    fit(critic, 1.0)
    layers = [layer for layer in critic if isinstance(layer, torch.nn.Conv2d)]
    norms = [torch.linalg.matrix_norm(layer.weight.flatten(1), 2).item() for layer in layers]
    assert norms == pytest.approx([1, 1, 1], abs=0.03)


def test_reversal_is_the_identity_with_a_negated_scaled_gradient():
    features, layer = torch.randn(5, requires_grad=True), GradientReversal(0.5)
    layer.ramp = 0.2
    output = layer(features)
    (3 * output.sum() + features.sum()).backward()  # The second term goes around the layer.
    assert torch.equal(output, features)
    torch.testing.assert_close(features.grad, torch.full((5,), 1 - 0.3))


def test_padding_is_left_out_of_the_mean():
    scores = torch.randn(2, 4, 8)
    samples = [
        DetDataSample(metainfo=dict(img_shape=shape, batch_input_shape=(64, 128)))
        for shape in ((64, 40), (32, 128))
    ]
    expected = torch.stack([scores[0, :, :3].mean(), scores[1, :2].mean()])
    torch.testing.assert_close(mean_inside_images(scores, samples), expected)
