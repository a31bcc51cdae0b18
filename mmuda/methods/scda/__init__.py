"""Selective Cross-Domain Alignment (SCDA).

Zhu et al., "Adapting Object Detectors via Selective Cross-Domain Alignment", CVPR 2019,
https://github.com/xinge008/SCDA.

K-means groups each image's proposals into regions. For each domain, a generator G reconstructs an
image patch from a region's RoI features F, against a discriminator D. With B the binary
cross-entropy, the detector then descends

    detection loss + weight * (B(D_t(G_t(F_s)), 1) + w * B(D_s(G_s(F_t)), 1)),

so that each domain's features suit the other domain's generator. An estimator gives w, which is
high for target regions that resemble the source's.
"""

from mmuda.methods.scda import region_alignment
