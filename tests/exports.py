"""Small data sets in each format, written without any of mmuda's code."""

import csv
import io
import json
import random
import shutil
from functools import cache
from pathlib import Path
from urllib.parse import quote
from xml.sax.saxutils import escape, quoteattr

from PIL import Image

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
    texts = FORMATS[format](truth, untidy)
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


def _labelme(truth, untidy):
    def shape(name, x1, y1, x2, y2):
        if untidy:  # Drawn from the bottom left.
            return dict(label=name, points=[[x1, y2], [x2, y1]], shape_type="rectangle")
        return dict(label=name, points=[[x1, y1], [x2, y1], [x1, y2]], shape_type="polygon")

    return {
        _label(name, "json"): json.dumps(
            dict(shapes=[shape(*box) for box in boxes], imagePath=name, imageWidth=width)
            | dict(imageHeight=height, imageData=None),
            sort_keys=untidy,
        )
        for name, (width, height, boxes) in truth.items()
    }


def cvat(*images, meta=""):
    """Each image is its attributes and its shapes."""
    elements = "".join(f"<image {attributes}>{shapes}</image>\n" for attributes, shapes in images)
    return f'<?xml version="1.0"?>\n<annotations><meta>{meta}</meta>\n{elements}</annotations>'


def _cvat(truth, untidy):
    def box(name, x1, y1, x2, y2):
        return f'<box label={quoteattr(name)} xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>\n'

    images = (
        (f'name="{name}" width="{width}" height="{height}"', "".join(box(*b) for b in boxes))
        for name, (width, height, boxes) in truth.items()
    )
    return {"annotations.xml": cvat(*images)}


def studio_task(image, *regions, size=(40, 20), **annotation):
    stated = dict(from_name="label", original_width=size[0], original_height=size[1])
    result = [dict(stated, id=f"r{at}", value=region) for at, region in enumerate(regions)]
    return dict(id=1, data=dict(image=image), annotations=[dict(annotation, result=result)])


def _label_studio(truth, untidy):
    tasks = []
    for name, (width, height, boxes) in truth.items():
        regions = [
            dict(x=100 * x1 / width, y=100 * y1 / height, rectanglelabels=[label])
            | dict(width=100 * (x2 - x1) / width, height=100 * (y2 - y1) / height)
            for label, x1, y1, x2, y2 in boxes
        ]
        url = f"/data/local-files/?d={quote(name)}"
        if untidy:  # JSON-MIN
            sized = [dict(r, original_width=width, original_height=height) for r in regions]
            tasks.append(dict(annotator=1, photo=url, label=sized))
        else:
            tasks.append(studio_task(url, *regions, size=(width, height), completed_by=1))
    return {"project.json": json.dumps(tasks, indent=1)}


def _csv(truth, untidy):
    rows = [["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"]]
    for name, (width, height, boxes) in truth.items():
        for label, *corners in boxes or [("", "", "", "", "")]:
            sides = [str(side).replace(".", "," if untidy else ".") for side in corners]
            rows.append([name, width, height, label, *sides])
    text = io.StringIO()
    csv.writer(text, delimiter=";" if untidy else ",", lineterminator="\n").writerows(rows)
    return {"labels.csv": text.getvalue()}


FORMATS = {
    "coco": _coco,
    "voc": _voc,
    "yolo": _yolo,
    "kitti": _kitti,
    "labelme": _labelme,
    "cvat": _cvat,
    "label-studio": _label_studio,
    "csv": _csv,
}


def flat(record):
    return [(box.name, *(round(side, 2) for side in box.corners)) for box in record.boxes]


def zipped(folder, file):
    return Path(shutil.make_archive(file.with_suffix(""), "zip", folder))
