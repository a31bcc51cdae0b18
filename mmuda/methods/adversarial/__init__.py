"""Adversarial alignment: the detector trains jointly with discriminators behind gradient reversal.

The loss is

    L = detection loss on the source + sum over heads of weight * mean over domains of domain loss,

where a head (`mmuda.models.discriminators.DomainHead`) is a discriminator on one feature map or on
RoI features. Gradient reversal makes the detector maximise the domain losses. These methods differ
only in the heads that their configs list:

- DA-Faster: Chen et al., https://arxiv.org/abs/1803.03243
- Strong-Weak, and its baseline BDC-Faster: Saito et al., https://arxiv.org/abs/1812.04798
- HTCN: Chen et al., https://arxiv.org/abs/2003.06297
- DivMatch: Kim et al., https://arxiv.org/abs/1905.05396
- Progressive DA: Hsu et al., https://arxiv.org/abs/1910.11319

The last three also train on images from `mmuda.methods.translation`.
"""

from mmuda.methods.adversarial import adapter
