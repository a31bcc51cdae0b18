"""The adaptation methods, one package each. Importing this package registers their parts."""

from mmuda.methods import adversarial, dss, scda, self_training, translation, wasserstein
