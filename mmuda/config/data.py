"""Find and change the data sets in a config."""

from typing import Any

from mmuda.config.tree import Settings, plain, walk


def leaf_datasets(loader: Any) -> list[Settings]:
    """The data sets that read files, inside any wrappers."""
    inner = (child for node in walk(loader) for child in _children(node))
    return [dataset for dataset in inner if not _children(dataset)]


def dataset_chain(dataset: Settings | None) -> list[Settings]:
    """A data set's wrappers, outermost first, and then the first data set inside them."""
    return [dataset, *dataset_chain(next(iter(_children(dataset)), None))] if dataset else []


def concatenated(datasets: list[Settings]) -> Settings:
    """The config of the data sets' concatenation, which has the first one's classes."""
    if len(datasets) == 1:
        return datasets[0]
    unchecked = ["classes", "palette"]  # mmengine's check fails if a list meets a tuple.
    return dict(type="mmengine.ConcatDataset", datasets=datasets, ignore_keys=unchecked)


def replace_dataset(dataset: Settings, **replacement: Any) -> None:
    """Make a data set's config read other data, and keep its wrappers and its pipeline."""
    for leaf in leaf_datasets(dict(dataset=dataset)):
        pipeline = leaf["pipeline"]
        leaf.clear()
        leaf.update(replacement, pipeline=pipeline)


def target_dataset(cfg: Settings) -> Settings:
    """The config's `target_dataset`, by default with the source's pipeline."""
    pipeline = _without_box_filters(leaf_datasets(cfg["train_dataloader"])[0].get("pipeline", []))
    return {"type": "ImageFolder", "pipeline": pipeline, **cfg["target_dataset"]}


def target_dataloader(cfg: Settings) -> Settings:
    """A copy of the source's dataloader that reads the target's images."""
    loader, dataset = plain(cfg["train_dataloader"]), target_dataset(cfg)
    for wrapper in walk(loader["dataset"]):
        if wrapper.get("type") == "MultiImageMixDataset":  # It holds half of the pipeline.
            pipeline = _without_box_filters(wrapper["pipeline"])
            dataset = dict(wrapper, dataset=dataset, pipeline=pipeline)
    return dict(loader, dataset=dataset)


def _children(node: Settings) -> list[Settings]:
    return list(filter(None, (node.get("dataset"), *node.get("datasets", ()))))


def _without_box_filters(pipeline: list[Settings]) -> list[Settings]:
    """The same transforms, but they accept an image that has no box."""
    pipeline = [step for step in plain(pipeline) if step["type"] != "FilterAnnotations"]
    for step in walk(pipeline):
        if step.get("type") == "RandomCrop":
            step["allow_negative_crop"] = True
    return pipeline
