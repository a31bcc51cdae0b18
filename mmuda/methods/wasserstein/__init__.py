"""Wasserstein alignment.

Xu et al., "Wasserstein Distance Based Domain Adaptation for Object Detection",
https://arxiv.org/abs/1909.08675. Equation numbers are the paper's.

A critic D with spectrally normalised layers estimates the Wasserstein distance between the two
domains' features as

    W = mean D(source features) - mean D(target features).

Phase 1, in `global_alignment`, works on the backbone's feature maps. The critic maximises W
(Equation 4), and then the target backbone minimises -mean D(target features) (Equation 5).

Phase 2, in `local_alignment`, works on the features of the RPN's proposals. The critic maximises W
(Equation 6) and the RPN minimises it (Equation 7), in one backward pass through a gradient reversal
layer. A second step descends the source's detection loss.

The two loops are the two halves of Algorithm 1.
"""

from mmuda.methods.wasserstein import critics, global_alignment, local_alignment
