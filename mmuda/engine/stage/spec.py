"""A stage as typed values: what it is to do, and what it did."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from mmengine.config import ConfigDict

from mmuda.config import Settings
from mmuda.files import read_json_if_present, write_json
from mmuda.inference.spec import DetectorSpec
lazy from mmuda.engine.stage.kinds import StageKind

SOURCE = "source"  # The name of the stage that trains on the labelled source alone.
FINAL_FILE, RESULT_FILE = "final.pth", "result.json"


@dataclass(frozen=True)
class GuardSpec:
    """How the guard watches a stage.

    Attributes:
        dataset: The target images, under the test pipeline.
        acts: Whether it stops a stage that collapses, or only records its scores.
    """

    dataset: Settings
    unadapted: DetectorSpec
    unadapted_weights: str
    flip: bool
    acts: bool
    images: int = 48
    checks: int = 10


@dataclass(frozen=True)
class StageSpec:
    """One stage of a run, as `plan_stages` parsed it.

    Attributes:
        config: An ordinary mmengine config, with an `adapter` if the stage has one.
        detector: What the stage's checkpoints can be exported as, if anything.
        weights: The checkpoint from which the stage starts.
    """

    name: str
    kind: StageKind
    folder: Path
    config: ConfigDict
    detector: DetectorSpec | None = None
    weights: str | None = None
    guard: GuardSpec | None = None
    reuse_dir: Path | None = None

    @property
    def final_checkpoint(self) -> Path:
        return self.folder / FINAL_FILE

    @property
    def fresh_weights(self) -> list[str]:
        """Patterns of the weights that the starting checkpoint may lack."""
        return list(self.config.get("fresh_weights", ()))

    @property
    def max_iters(self) -> int:
        """0 if the stage counts epochs, or trains nothing."""
        return int(self.config.train_cfg.get("max_iters", 0))


class GuardCheck(TypedDict):
    """One checkpoint's score from the guard, under the keys that run folders store.

    `rating` is the score, `margin` its uncertainty, and `verdict` names a collapse.
    """

    stage: str
    iter: int
    rating: float | None
    verdict: str | None
    margin: NotRequired[float]


@dataclass(frozen=True)
class StageResult:
    """A finished stage's result.json. Older releases lack the fields that have defaults.

    Attributes:
        metrics: Those of the last checkpoint on the val data.
        scores: The iteration and the AP50 of each validation.
        training_seconds: `seconds`, without validation and the guard.
        best_target_ap50: The AP50 of the checkpoint that the guard kept.
    """

    name: str
    iters: int
    seconds: float
    target_ap50: float | None
    metrics: dict[str, float] = field(default_factory=dict)
    scores: list[list[Any]] = field(default_factory=list)
    data_seconds: float = 0.0
    training_seconds: float = 0.0
    ratings: list[GuardCheck] = field(default_factory=list)
    best_target_ap50: float | None = None
    best_metrics: dict[str, float] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> StageResult | None:
        """None if the stage in `folder` has not finished."""
        stored = read_json_if_present(folder / RESULT_FILE)
        return cls(**stored) if stored else None

    def write(self, folder: Path) -> None:
        write_json(folder / RESULT_FILE, asdict(self))
