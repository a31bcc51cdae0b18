"""Image-to-image translation between the domains, with a CycleGAN.

Zhu et al., "Unpaired Image-to-Image Translation using Cycle-Consistent Adversarial Networks",
https://arxiv.org/abs/1703.10593.

A generator G makes source images x look like the target, against a discriminator D, and a generator
F does the reverse. In each direction, the generators descend

    (D(G(x)) - 1)² + cycle * |F(G(x)) - x| + identity * |F(x) - x|.

A translation stage leaves translated copies of the images, and later stages name them in `domains`.
"""

from mmuda.methods.translation import cycle_gan, dataset, stage
