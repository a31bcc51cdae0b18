"""The gradient study of the DSS paper's section 5.4."""

import json
import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from torch import Tensor

from mmuda.engine.stage.trainer import StageTrainer
from mmuda.errors import UserError
from mmuda.files import write_json

FILE_STEM = "gradient_histograms"
_SMALLEST = 1e-8
_SIZES = np.logspace(math.log10(_SMALLEST), 0, 33)
# The same bins in every layer and run, so that counts can be added up and compared.
EDGES = np.concatenate([-_SIZES[::-1], _SIZES])


@HOOKS.register_module()
class GradientHistogramHook(Hook):
    """Every `interval` iterations, counts the weight gradients, before clipping, of the
    convolutions that `layers` match. The stage's folder gets the counts and a plot.

    `compare` maps a legend's name to the .json file of another run, to draw beside this one.
    """

    def __init__(
        self,
        layers: Sequence[str] = ("backbone.*",),
        interval: int = 50,
        compare: Mapping[str, str] | None = None,
    ) -> None:
        self.layers, self.interval = layers, interval
        try:
            self.others = {
                name: json.loads(Path(path).read_bytes())["counts"]
                for name, path in (compare or {}).items()
            }
        except (OSError, ValueError, KeyError) as error:
            raise UserError(f"compare needs other runs' {FILE_STEM}.json files: {error}") from error
        self.counts: dict[str, np.ndarray] = {}

    @master_only
    def before_train(self, runner: StageTrainer) -> None:
        trained = {
            name.removesuffix(".weight"): weight
            for name, weight in runner.detector.named_parameters()
            if weight.ndim == 4 and weight.requires_grad
        }
        chosen = [name for name in trained if any(fnmatchcase(name, p) for p in self.layers)]
        if not chosen:
            raise UserError(f"GradientHistogramHook: no trained convolution matches {self.layers}.")
        for layer in chosen:
            trained[layer].register_hook(partial(self._count, runner, layer))

    def _count(self, runner: StageTrainer, layer: str, gradient: Tensor) -> None:
        if runner.iter % self.interval == 0:
            values = gradient.detach().float().cpu().numpy()
            counts = np.histogram(values.clip(EDGES[0], EDGES[-1]), EDGES)[0]
            self.counts[layer] = self.counts.get(layer, 0) + counts
            runner.visualizer.add_scalar(f"gradient_std/{layer}", float(values.std()), runner.iter)

    @master_only
    def after_train(self, runner: StageTrainer) -> None:
        if self.counts:
            counts = {layer: self.counts[layer].tolist() for layer in sorted(self.counts)}
            stem = Path(runner.work_dir, FILE_STEM)
            write_json(stem.with_suffix(".json"), dict(edges=EDGES.tolist(), counts=counts))
            figure = _plot({"this run": counts, **self.others}, list(counts))
            figure.savefig(stem.with_suffix(".png"))


def _plot(runs: Mapping[str, Mapping[str, list[int]]], layers: Sequence[str]) -> Figure:
    columns = min(len(layers), 3 if len(layers) <= 9 else 6)
    rows = math.ceil(len(layers) / columns)
    figure = Figure((3.6 * columns, 2.4 * rows), layout="constrained")
    for index, layer in enumerate(layers, 1):
        axes = figure.add_subplot(rows, columns, index, title=layer)
        for name, counts in runs.items():
            if layer in counts:
                axes.stairs(np.divide(counts[layer], sum(counts[layer])), EDGES, label=name)
        axes.set_xscale("symlog", linthresh=_SMALLEST)
        axes.set_xticks([-1, -1e-4, 0, 1e-4, 1])
    figure.axes[0].legend()
    figure.supxlabel("gradient")
    figure.supylabel("share of values")
    return figure
