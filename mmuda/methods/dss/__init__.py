"""Domain-Specific Suppression (DSS).

Wang et al., "Domain-Specific Suppression for Adaptive Object Detection",
https://arxiv.org/abs/2105.03570. Equation numbers are the paper's.

DSS takes a convolution's weight W to point in a domain-specific direction, and removes that
direction from the weight's gradient g (Equation 4):

    g <- g - λ <g, U> U,    where U = W / |W|.

Equations 5 to 12 show that convolving with U has the same effect, with λ = 1.

DSS needs no adapter or loop of its own. It is one layer, `mmuda.models.dss.DSSConv`, which the
config key `dss` puts into the backbone in any stage of any method. `--method dss` is the paper's
whole framework: that layer, and one discriminator from `mmuda.methods.adversarial`.
`gradient_histograms` repeats the gradient study of the paper's section 5.4.
"""

from mmuda.methods.dss import gradient_histograms
