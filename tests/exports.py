"""Small data sets in each format, written without any of mmuda's code."""

import io
import json
import random
from functools import cache
from xml.sax.saxutils import escape

from PIL import Image

FORMATS = ("coco", "voc", "yolo", "kitti")
NAMES = ["car", "traffic light", "no", "人", 'a<b>&"c', "../{{x}}"]
LINE = "0 0.5 0.5 0.25 0.5\n"  # (15, 5, 25, 15) in the default image


@cache
def image(width=40, height=20, kind="JPEG"):
    buffer = io.BytesIO()
    Image.new("RGB", (width, height), (width, height, 0)).save(buffer, kind)
    return buffer.getvalue()


def write(root, files):
    """None stands for an image."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        content = image() if content is None else content
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def voc(*boxes, file_name="", size=(40, 20)):
    objects = "".join(
        f"<object>\n<name>{escape(name)}</name>\n<bndbox><ymax>{y2}</ymax><xmin>{x1}</xmin>"
        f"<ymin>{y1}</ymin><xmax>{x2}</xmax></bndbox>\n</object>\n"
        for name, x1, y1, x2, y2 in boxes
    )
    return (
        f'<?xml version="1.0"?>\n<annotation><filename>{file_name}</filename>\n'
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>"
    )


def coco(*file_names, **annotation):
    """One car in each image."""
    box = dict(category_id=1, bbox=[15, 5, 10, 10]) | annotation
    return json.dumps(
        dict(
            images=[dict(id=at, file_name=name) for at, name in enumerate(file_names)],
            categories=[dict(id=0, name="_background_"), dict(id=1, name="car")],
            annotations=[dict(box, image_id=at) for at in range(len(file_names))],
        )
    )


def random_truth(seed):
    """{file name: (width, height, [(class, x1, y1, x2, y2)])}"""
    rng, truth = random.Random(seed), {}
    for index in range(6):
        width, height, boxes = rng.randint(20, 90), rng.randint(20, 90), []
        for _ in range(rng.randrange(5) if index else 2):
            (x1, x2), (y1, y2) = (sorted(rng.sample(range(4 * n), 2)) for n in (width, height))
            boxes.append((rng.choice(NAMES), x1 / 4, y1 / 4, x2 / 4, y2 / 4))
        folder, suffix = rng.choice(["", "día 1/", "a/b/"]), rng.choice([".jpg", ".PNG", ".webp"])
        truth[f"{folder}im.{index} ü{suffix}"] = (width, height, boxes)
    return truth


def export(root, format, truth, untidy=False):
    texts = {"coco": _coco, "voc": _voc, "yolo": _yolo, "kitti": _kitti}[format](truth, untidy)
    if untidy:
        texts = {
            name: f"\n{text}\n".replace("\n", "\r\n\r\n").encode("utf-8-sig")
            for name, text in texts.items()
        }
    images = {f"images/{name}": image(width, height) for name, (width, height, _) in truth.items()}
    return write(root, texts | images | {".DS_Store": "x", "README.txt": "5 cars"})


def _coco(truth, untidy):
    number = str if untidy else float
    document = dict(
        images=[
            dict(id=at, file_name=name, width=number(width), height=height)
            for at, (name, (width, height, _)) in enumerate(truth.items())
        ],
        categories=[dict(id=at, name=name) for at, name in enumerate(NAMES)],
        annotations=[
            dict(
                image_id=number(at),
                category_id=NAMES.index(name),
                bbox=[number(side) for side in (x1, y1, x2 - x1, y2 - y1)],
            )
            for at, (_, _, boxes) in enumerate(truth.values())
            for name, x1, y1, x2, y2 in boxes
        ],
    )
    return {"labels.json": json.dumps(document, indent="\t", sort_keys=untidy)}


def _label(name, suffix):
    return f"labels/{name.rpartition('.')[0]}.{suffix}"


def _voc(truth, untidy):
    return {
        _label(name, "xml"): voc(*boxes, size=(float(width) if untidy else width, height))
        for name, (width, height, boxes) in truth.items()
    }


def _lines(rows, untidy):
    return "\n".join((" \t" if untidy else " ").join(map(str, row)) for row in rows)


def _yolo(truth, untidy):
    def row(width, height, name, x1, y1, x2, y2):
        index = float(NAMES.index(name)) if untidy else NAMES.index(name)
        centre = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height
        return index, *centre, (x2 - x1) / width, (y2 - y1) / height

    texts = {
        _label(name, "txt"): _lines([row(width, height, *box) for box in boxes], untidy)
        for name, (width, height, boxes) in truth.items()
    }
    if untidy:
        numbered = reversed(list(enumerate(NAMES)))
        return texts | {"data.yaml": "names:\n" + "".join(f"\t{i}: {n}\n" for i, n in numbered)}
    return texts | {"classes.txt": "\n".join(NAMES)}


def _kitti(truth, untidy):
    return {
        _label(name, "txt"): _lines([(n, 0.0, 0, -10, *at, *[-1] * 7) for n, *at in boxes], untidy)
        for name, (_, _, boxes) in truth.items()
    }
