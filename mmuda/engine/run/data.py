"""Open a run's data before any training, and make its classes agree."""

import os
from pathlib import Path
from typing import Any

from mmdet.datasets import CocoDataset
from mmengine.dist import master_only
from mmengine.fileio import load
from mmengine.registry import DATASETS

from mmuda.config.files import plain, walk
from mmuda.datasets.classes import ClassMap
from mmuda.datasets.images.overlap import find_overlap
from mmuda.datasets.memory import remembered
from mmuda.datasets.mmdet_datasets import ImageFolder, LabelledImages
from mmuda.engine.hooks.progress import report_problems, say
from mmuda.errors import UserError, some_of


def open_run_data(cfg: dict[str, Any]) -> ClassMap:
    """Check every data set, and write the source's classes into the rest of `cfg`."""
    source = [_open("source", leaf) for leaf in leaves(cfg["train_dataloader"])]
    names = source[0].metainfo.get("classes") or ()
    class_map = source[0].class_map if isinstance(source[0], LabelledImages) else ClassMap(names)
    apply_classes(cfg, class_map, ("train_dataloader", "val_dataloader", "test_dataloader"))
    say(f"classes: {some_of(class_map.names, 30)}")
    target = [_open("target", target_leaf(cfg))] if cfg.get("target_dataset") else []
    val = [_open("val", leaf) for leaf in leaves(cfg.get("val_dataloader"))]
    if cfg.get("stages"):
        for dataset in (*source, *val):
            _check_stock_order(dataset, class_map.names)
    _report_overlap(val, {"source": source, "target": target})
    return class_map


def apply_classes(cfg: dict[str, Any], class_map: ClassMap, loaders: tuple[str, ...]) -> None:
    """Give our data sets, and then the heads, these classes. Stock data sets keep their own."""
    for leaf in leaves([cfg.get(loader) for loader in loaders]):
        if issubclass(_dataset_class(leaf), LabelledImages):
            own = ClassMap(leaf["classes"]) if leaf.get("classes") else class_map
            leaf["classes"] = own.in_order(class_map.names).groups
            set_class_count(cfg["model"], len(class_map.names))


def set_class_count(model: dict[str, Any], count: int) -> None:
    for node in walk([part for key, part in model.items() if key != "rpn_head"]):
        if "num_classes" in node:
            node["num_classes"] = count


def read_instead(dataset: dict[str, Any], **other: Any) -> None:
    """Change what a data set's config reads, under the same wrappers and pipeline."""
    for leaf in leaves(dict(dataset=dataset)):
        pipeline = leaf["pipeline"]
        leaf.clear()
        leaf.update(other, pipeline=pipeline)


def target_dataloader(cfg: dict[str, Any]) -> dict[str, Any]:
    """The source's loader on the target's images, so that only the pictures differ."""
    if not cfg.get("target_dataset"):
        raise UserError(
            f"The stage '{cfg['stage']}' needs target images. Set target_dataset.data_root=FOLDER."
        )
    loader = plain(cfg["train_dataloader"])
    dataset = target_leaf(cfg)
    for wrapper in walk(loader["dataset"]):
        if wrapper.get("type") == "MultiImageMixDataset":  # It holds half of the pipeline.
            dataset = dict(wrapper, dataset=dataset, pipeline=_unfiltered(wrapper["pipeline"]))
    return dict(loader, dataset=dataset)


def target_leaf(cfg: dict[str, Any]) -> dict[str, Any]:
    pipeline = _unfiltered(leaves(cfg["train_dataloader"])[0].get("pipeline", []))
    return {"type": "ImageFolder", "pipeline": pipeline, **cfg["target_dataset"]}


def _unfiltered(pipeline: list[Any]) -> list[Any]:
    """The same transforms, without their refusal of images that have no box."""
    pipeline = [step for step in plain(pipeline) if step["type"] != "FilterAnnotations"]
    for step in walk(pipeline):
        if step.get("type") == "RandomCrop":
            step["allow_negative_crop"] = True
    return pipeline


def leaves(loader: Any) -> list[dict[str, Any]]:
    """The data sets that read files, inside any wrappers."""
    inner = [
        child
        for node in walk(loader)
        for child in (node.get("dataset"), *node.get("datasets", ()))
        if child
    ]
    return [node for node in inner if "dataset" not in node and "datasets" not in node]


def pooled(datasets: list[Any]) -> dict[str, Any]:
    """One data set of them all, with the first one's classes."""
    if len(datasets) == 1:
        return datasets[0]
    unchecked = ["classes", "palette"]  # mmengine would tell a list from a tuple.
    return dict(type="mmengine.ConcatDataset", datasets=datasets, ignore_keys=unchecked)


def _dataset_class(leaf: dict[str, Any]) -> type:
    with DATASETS.switch_scope_and_registry("mmdet") as registry:
        found = registry.get(leaf["type"])
    if found is None:
        raise UserError(f"There is no data set type '{leaf['type']}'. Check the config.")
    return found


def _open(role: str, leaf: dict[str, Any]) -> Any:
    try:
        dataset = DATASETS.build(plain(leaf))
    except FileNotFoundError as error:
        raise UserError(f"The {role} data set can't be opened: {error}. Check its path.") from error
    except TypeError as error:
        raise UserError(f"The {role} data set's config is wrong: {error}") from error
    if isinstance(dataset, ImageFolder):
        say(f"{role}: {dataset.image_count} images in {dataset.origin}")
        report_problems(dataset.problems, dataset.notes)
    else:
        say(f"{role}: {len(dataset)} images in {dataset.ann_file}")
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


@remembered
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
