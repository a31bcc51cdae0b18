"""Look at the config that `adapt` composes, without running it."""

import json
from unittest import mock

from helpers import ROOT
from PIL import Image

from mmuda.apis import adapt
from mmuda.config import plain


def composed(source, **options):
    with mock.patch("mmuda.apis.adaptation.StagedRunner") as runner:
        adapt(
            source,
            ROOT / "tests/fixtures/format_1/foggy",
            "out",
            **{"method": "wasserstein", "detector": "tiny", **options},
        )
    return plain(runner.call_args.args[0])


def boxes_on_blank(folder, size, boxes, names=("thing",)):
    """A COCO file of one image, with a box of each (width, height); the classes take turns."""
    (folder / "train").mkdir(parents=True)
    Image.new("L", size).save(folder / "train/a.png")
    annotations = [
        dict(id=index + 1, image_id=1, category_id=index % len(names), bbox=[index, 0, *box])
        for index, box in enumerate(boxes)
    ]
    coco = dict(
        images=[dict(id=1, file_name="a.png", width=size[0], height=size[1])],
        categories=[dict(id=index, name=name) for index, name in enumerate(names)],
        annotations=annotations,
    )
    (folder / "train.json").write_text(json.dumps(coco))
    return folder / "train.json"
