"""Self-training: the detector learns from pseudo-labels on the target. `auto` is built from this.

The student descends

    detection loss(augmented source, labels) + detection loss(augmented target, pseudo-labels),

where the pseudo-labels are detections above a score threshold. They come from one of two models:

- A mean teacher, which is an EMA of the student: teacher <- (1 - m) teacher + m student. The recipe
  follows ALDI++ (Kay et al., https://arxiv.org/abs/2403.12029), whose soft targets are in
  `distillation`.
- A labeller, which is a separate detector on a frozen DINOv2 and labels the target once. The idea
  is DINO Teacher's (https://arxiv.org/abs/2503.23220).
"""

from mmuda.methods.self_training import labeller, labeller_stage, pseudo_labels, student
