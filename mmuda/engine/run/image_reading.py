"""Make a run's stages and its export read images in the same way."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from mmdet.registry import DATASETS

from mmuda.checkpoint import read_checkpoint
from mmuda.config import Settings, leaf_datasets, plain, target_dataset
from mmuda.config.pipelines import LOADER, image_loaders, with_our_decoder
from mmuda.config.untrusted import parse_literals
from mmuda.datasets.classes import ClassMap
from mmuda.datasets.images.headers import UnreadableImage, read_header
from mmuda.datasets.mmdet_datasets import ImageFolder
from mmuda.datasets.pixels import is_misread_by_mmdet
from mmuda.errors import UserError
from mmuda.inference.spec import DetectorSpec

_HEADERS_READ, _DECODED_PER_KIND, _NAMED = 5000, 16, 3


def detector_of_run(cfg: Settings, class_map: ClassMap) -> DetectorSpec:
    """The detector at the top level of a run's config."""
    stretch = _stretches_contrast(cfg)
    datasets = leaf_datasets(cfg["train_dataloader"])
    datasets += [target_dataset(cfg)] if cfg.get("target_dataset") else []
    unusual = [name for dataset in datasets for name in _misread_by_mmdet(dataset, stretch)]
    reading = dict(stretch_contrast=stretch, unusual_images=unusual[:_NAMED])
    return DetectorSpec.from_config(cfg | reading | dict(class_groups=class_map.groups))


def use_detectors_pixels(config: Settings, stretch: bool, has_unusual_images: bool) -> None:
    """Make all data sets in a stage's config decode images as its detector expects."""
    for dataset in leaf_datasets([config[key] for key in config if key.endswith("_dataloader")]):
        kind = DATASETS.get(dataset["type"])
        ours = isinstance(kind, type) and issubclass(kind, ImageFolder)
        if "pipeline" not in dataset:
            continue
        dataset["pipeline"] = plain(dataset["pipeline"])
        if not ours and not dataset.get("test_mode"):
            for step in image_loaders(dataset["pipeline"]):  # Survive a deleted image.
                step.update(type=LOADER, ignore_empty=True)
        # By default, our data sets stretch the contrast and mmdet's don't.
        if (ours and not stretch) or (not ours and stretch and has_unusual_images):
            dataset["pipeline"] = with_our_decoder(dataset["pipeline"], stretch)


def stored_detector(checkpoint: Path) -> Settings:
    """The config of the detector in one of our checkpoints or exports, and otherwise nothing."""
    detector = None
    if checkpoint.is_file() and (beside := checkpoint.with_suffix(".py")).is_file():
        detector = parse_literals(beside.read_text(errors="replace"))
    elif checkpoint.is_file():
        with suppress(UserError):  # Whatever loads the weights will report it.
            detector = read_checkpoint(checkpoint)["meta"].get("detector")
    return detector if isinstance(detector, dict) else {}


def _stretches_contrast(cfg: Settings) -> bool:
    """True, unless the config says otherwise or it continues from a detector trained without."""
    if "stretch_contrast" in cfg:
        return bool(cfg["stretch_contrast"])
    folder = Path(cfg["work_dir"])
    checkpoints = sorted(
        [*folder.glob("*.pth"), *folder.glob("*/*.pth")] if cfg.get("resume") else []
    )
    if resumed := next(filter(None, map(stored_detector, checkpoints)), None):
        return resumed.get("stretch_contrast") is True
    start = stored_detector(Path(cfg.get("weights") or cfg.get("load_from") or ""))
    return start.get("stretch_contrast") is True or not start.get("unusual_images")


def _misread_by_mmdet(config: Settings, stretch_contrast: bool) -> list[str]:
    """The names of a few images for which mmdet's own loader gives other pixels than ours."""
    dataset = DATASETS.build(plain(config) | dict(pipeline=[]))
    if not (stretch_contrast or isinstance(dataset, ImageFolder)):
        return []  # It is read by mmdet's own loader.
    kinds = defaultdict(list)  # Decoding is slow, and images of one kind fare alike.
    for index in range(0, len(dataset), len(dataset) // _HEADERS_READ + 1):
        path = Path(dataset.get_data_info(index).get("img_path", ""))
        with suppress(UnreadableImage):
            if not (header := read_header(path)).ordinary:
                kinds[path.suffix, header.deep, header.orientation].append(path)
    names: list[str] = []
    for paths in kinds.values():
        for path in paths[:: len(paths) // _DECODED_PER_KIND + 1]:
            with suppress(UnreadableImage):
                if len(names) < _NAMED and is_misread_by_mmdet(path, stretch_contrast):
                    names.append(path.name)
    return names
