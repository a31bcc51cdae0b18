"""The mmdet data sets that configs name: `ImageFolder` and `LabelledImages`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmengine.registry import DATASETS

from mmuda.datasets.classes import ClassMap
from mmuda.datasets.combining import DataRoots, as_paths, combine, repeat_counts
from mmuda.datasets.discovery.labelled import read_labelled
from mmuda.datasets.images.folder import read_image_folder
from mmuda.datasets.loading import build_pipeline
from mmuda.datasets.records import Collection


@DATASETS.register_module()
class ImageFolder(BaseDetDataset):
    """All images in and below `data_root`, a folder or a list of folders, without labels."""

    class_map = ClassMap([])

    def __init__(
        self,
        data_root: DataRoots,
        pipeline: Sequence[Any] = (),
        test_mode: bool = False,
        lazy_init: bool = False,
    ) -> None:
        self.roots = as_paths(data_root)
        self.repeats: dict[Path, int] = {}
        super().__init__(data_root=str(self.roots[0]), test_mode=test_mode, lazy_init=lazy_init)
        self.pipeline = build_pipeline(pipeline, keep_place=test_mode)

    def read(self) -> Collection:
        return combine([read_image_folder(root) for root in self.roots])

    def load_data_list(self) -> list[dict[str, Any]]:
        collection = self.read()
        self.problems, self.notes = collection.problems, collection.notes
        self.origin = ", ".join(filter(None, [str(collection.path), collection.protocol]))
        self.image_count = len(collection.records)
        if self.class_map.names:
            self._metainfo["classes"] = tuple(self.class_map.names)
        labels = self.class_map.labels
        return [
            dict(
                img_id=index,
                img_path=str(record.path),
                width=record.width,
                height=record.height,
                instances=[
                    dict(bbox=list(box.corners), bbox_label=labels[box.name], ignore_flag=box.crowd)
                    for box in record.boxes
                    if box.name in labels
                ],
            )
            for index, record in enumerate(collection.records)
            for _ in range(self.repeats.get(record.path, 1))
        ]


class StageOutputImages(ImageFolder):
    """The base class for data that an earlier stage of the run wrote, such as pseudo-labels."""

    def __init__(self, data_root: str, classes: Sequence[str], **options: Any) -> None:
        self.class_map = ClassMap(classes)
        super().__init__(data_root, **options)


@DATASETS.register_module()
class LabelledImages(ImageFolder):
    """A labelled data set whose classes match by name, whatever their ids or order in the file.

    `classes` are `ClassMap` entries, and default to every class that has a box. With
    `allow_absent`, the source may lack some classes, which suits an already trained detector.
    """

    def __init__(
        self,
        data_root: DataRoots,
        classes: Sequence[str | Sequence[Any]] | None = None,
        allow_absent: bool = False,
        **options: Any,
    ) -> None:
        self.classes, self.allow_absent = classes, allow_absent
        super().__init__(data_root, **options)

    def read(self) -> Collection:
        split = "val" if self.test_mode else "train"
        parts = [self.read_labels(root, split) for root in self.roots]
        data = combine(parts)
        self.class_map = ClassMap(self.classes or data.classes_with_boxes())
        if self.test_mode:
            self.class_map.check_scorable(data)
        else:
            self.class_map.check_source(data, allow_absent=self.allow_absent)
            self.repeats = repeat_counts(parts)
        return data

    def read_labels(self, path: Path, split: str) -> Collection:
        return read_labelled(path, split)

    def prepare_data(self, idx: int) -> Any:
        packed = super().prepare_data(idx)
        if self.test_mode:
            # Give the metric the original boxes, since the pipeline may resize or drop them.
            truth = self.get_data_info(idx)["instances"]
            samples = packed["data_samples"]
            for sample in samples if isinstance(samples, list) else [samples]:  # a list under TTA
                sample.set_metainfo(dict(instances=truth))
        return packed
