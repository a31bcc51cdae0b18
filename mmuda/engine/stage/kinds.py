"""The kinds of stage. A method that needs a new kind registers it in `STAGE_KINDS`."""

from typing import Any

from torch import nn

from mmuda.checkpoint import classes_of, init_weights, load_weights, read_checkpoint
from mmuda.config import Settings
from mmuda.engine.stage.building import detector_of
from mmuda.engine.stage.spec import StageSpec
from mmuda.errors import UserError, some_of
from mmuda.inference.spec import DetectorSpec
from mmuda.models.adapter import Adapter
lazy from mmuda.engine.stage.trainer import StageTrainer


class StageKind:
    """The steps of a stage that can differ by kind.

    This class is the usual kind: it trains the run's detector, and passes its weights to the next
    stage. `DataStage` is the base of the kinds that leave data instead.
    """

    trains_detector = True

    def configure(self, config: Settings, detector: DetectorSpec) -> DetectorSpec | None:
        """Complete the stage's config, given the run's `detector`. Return the stage's own."""
        return detector.with_model(config["model"])

    def check(self, stage: StageSpec, model: nn.Module, classes: list[str]) -> None:
        """Fetch and check the starting weights, before any stage of the run trains."""
        if stage.weights:
            checkpoint = read_checkpoint(stage.weights)
            state = checkpoint["state_dict"]
            load_weights(detector_of(model), state, stage.weights, stage.fresh_weights)
            keeps_classes = stage.config.get("adapter") or stage.config.get("weights")
            if keeps_classes and (known := classes_of(checkpoint)) not in ([], classes):
                raise UserError(
                    f"{stage.weights} detects {some_of(known)}, but the source's classes are "
                    f"{some_of(classes)}. List the same classes, in the checkpoint's order."
                )
        elif isinstance(model, Adapter) and model.needs_trained_detector:
            raise UserError(
                f"The stage '{stage.name}' adapts a trained detector, and there is none. "
                "Keep stages.source, or set load_from."
            )
        else:
            init_weights(detector_of(model), stage.fresh_weights)

    def run(self, trainer: StageTrainer) -> None:
        trainer.train()

    def write_output(self, trainer: StageTrainer) -> None:
        """After training, write whatever the stage leaves beside its checkpoint."""

    def report_pictures(self, stage: StageSpec) -> list[dict[str, Any]]:
        """Samples of the images that the stage made, for the report."""
        return []


class DataStage(StageKind):
    """A stage that trains a model of its own, and leaves data for later stages.

    A later stage asks for that data by setting `consumer_key` in its config.
    """

    trains_detector = False
    consumer_key: str

    def connect(
        self, consumer: Settings, producers: dict[str, Settings], classes: list[str]
    ) -> None:
        """Make `consumer` read the output of `producers`, the earlier stages of this kind."""
        raise NotImplementedError


# Each kind, under the key of a stage's config that selects it.
STAGE_KINDS: dict[str, DataStage] = {}


def kind_of(config: Settings) -> StageKind:
    return next((kind for key, kind in STAGE_KINDS.items() if config.get(key)), StageKind())
