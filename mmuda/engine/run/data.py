"""Open a run's data before any training, and make its classes agree."""

import os
from pathlib import Path
from typing import Any, cast

from mmdet.datasets import CocoDataset
from mmengine.dataset import BaseDataset
from mmengine.dist import master_only
from mmengine.fileio import load
from mmengine.registry import DATASETS

from mmuda.config import Settings, leaf_datasets, plain, set_class_count, target_dataset
from mmuda.datasets.cache import cached_in_run
from mmuda.datasets.classes import ClassMap
from mmuda.datasets.images.overlap import find_overlap
from mmuda.datasets.mmdet_datasets import ImageFolder, LabelledImages
from mmuda.distributed import say
from mmuda.errors import UserError, report_problems, some_of


def open_run_data(cfg: Settings) -> ClassMap:
    """Check every data set, and write the source's classes into the rest of `cfg`."""
    source = [_open("source", leaf) for leaf in leaf_datasets(cfg["train_dataloader"])]
    names = source[0].metainfo.get("classes") or ()
    class_map = source[0].class_map if isinstance(source[0], LabelledImages) else ClassMap(names)
    apply_classes(cfg, class_map, ("train_dataloader", "val_dataloader", "test_dataloader"))
    say(f"classes: {some_of(class_map.names, 30)}")
    target = [_open("target", target_dataset(cfg))] if cfg.get("target_dataset") else []
    val = [_open("val", leaf) for leaf in leaf_datasets(cfg.get("val_dataloader"))]
    if cfg.get("stages"):
        for dataset in (*source, *val):
            _check_stock_order(dataset, class_map.names)
    _report_overlap(val, {"source": source, "target": target})
    return class_map


def apply_classes(cfg: Settings, class_map: ClassMap, loaders: tuple[str, ...]) -> None:
    """Give our data sets, and then the heads, these classes. Stock data sets keep their own."""
    for leaf in leaf_datasets([cfg.get(loader) for loader in loaders]):
        if issubclass(_dataset_class(leaf), LabelledImages):
            own = ClassMap(leaf["classes"]) if leaf.get("classes") else class_map
            leaf["classes"] = own.in_order(class_map.names).groups
            set_class_count(cfg["model"], len(class_map.names))


def describe_dataset(dataset: BaseDataset) -> str:
    if isinstance(dataset, ImageFolder):
        return f"{dataset.image_count} images in {dataset.origin}"
    return f"{len(dataset)} images in {dataset.ann_file}"


def _dataset_class(leaf: Settings) -> type:
    with DATASETS.switch_scope_and_registry("mmdet") as registry:
        found = registry.get(leaf["type"])
    if found is None:
        raise UserError(f"There is no data set type '{leaf['type']}'. Check the config.")
    return cast(type, found)


def _open(role: str, leaf: Settings) -> Any:
    try:
        dataset = DATASETS.build(plain(leaf))
    except FileNotFoundError as error:
        raise UserError(f"The {role} data set can't be opened: {error}. Check its path.") from error
    except TypeError as error:
        raise UserError(f"The {role} data set's config is wrong: {error}") from error
    say(f"{role}: {describe_dataset(dataset)}")
    if isinstance(dataset, ImageFolder):
        master_only(report_problems)(dataset.problems, dataset.notes)
    return dataset


@master_only
def _report_overlap(val: list[Any], training: dict[str, list[Any]]) -> None:
    for role, found in val_overlaps(val, training).items():
        pairs = some_of((a if a == b else f"{a} = {b}" for a, b in found.items()), 3)
        say(
            f"warning: {len(found)} of the {sum(map(len, val))} val images are also in the {role}, "
            f"so the scores may be too high: {pairs}. Remove them from one of the two."
        )


def val_overlaps(val: list[Any], training: dict[str, list[Any]]) -> dict[str, dict[Path, Path]]:
    """For each role whose data sets have any, the val images that they have too."""
    if not (scored := _image_paths(val)):
        return {}
    found = {role: _overlap(scored[0], scored, _image_paths(training[role])) for role in training}
    return {role: pairs for role, pairs in found.items() if pairs}


@cached_in_run
def _overlap(_first: Path, scored: list[Path], trained: list[Path]) -> dict[Path, Path]:
    return find_overlap(scored, trained)


def _image_paths(datasets: list[Any]) -> list[Path]:
    """Of local files: a stock data set's may be elsewhere."""
    infos = (dataset.get_data_info(index) for dataset in datasets for index in range(len(dataset)))
    return [Path(path) for info in infos if os.path.isfile(path := info.get("img_path", ""))]


def _check_stock_order(dataset: Any, names: list[str]) -> None:
    """`CocoDataset` numbers classes in its file's order, so two files can disagree silently."""
    if isinstance(dataset, CocoDataset):
        in_file = [category["name"] for category in load(dataset.ann_file)["categories"]]
        order = [name for name in in_file if name in dataset.metainfo["classes"]]
        if order != names[: len(order)]:
            raise UserError(
                f"{dataset.ann_file} numbers its classes {some_of(order)}, but the detector's "
                f"are {some_of(names)}. Match by name instead, with "
                "dataset=dict(_delete_=True, type='LabelledImages', data_root=FILE, pipeline=…)."
            )
