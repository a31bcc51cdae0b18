"""What holds for every format: labels are read as they were written, and damage is explained."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
from exports import FORMATS, NAMES, export, flat, random_truth, zipped
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mmuda.apis import convert, inspect
from mmuda.datasets.discovery.labelled import read_everything, read_labelled
from mmuda.errors import UserError

# Hypothesis can't see who refers to its own generator once conftest.py has called gc.freeze.
pytestmark = pytest.mark.filterwarnings("ignore:It looks like `register_random`")
SEEDED = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
SMALL = dict(list(random_truth(1).items())[:2])
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    0.5,
    1e308,
    float("nan"),
    "",
    "x",
    "\0",
    [],
    [[]],
    [1],
    {},
    {"x": 1},
]
ODD_TEXTS = [
    b"",
    b"\0",
    b"\xff",
    b"\n",
    b'"',
    b",",
    b";",
    b"<",
    b"[",
    b":",
    b"-1",
    b"nan",
    b"1e999",
]


@st.composite
def images(draw):
    width, height = draw(st.integers(8, 64)), draw(st.integers(8, 64))

    def spans(side):  # in quarters of a pixel
        ends = st.lists(st.integers(0, 4 * side), min_size=2, max_size=2, unique=True).map(sorted)
        return ends.filter(lambda span: span[1] > 8)

    boxes = st.builds(
        lambda name, xs, ys: (name, xs[0] / 4, ys[0] / 4, xs[1] / 4, ys[1] / 4),
        st.sampled_from(NAMES),
        spans(width),
        spans(height),
    )
    return width, height, draw(st.lists(boxes, max_size=4, unique=True))


@st.composite
def truths(draw):
    """{file name: (width, height, [(class, x1, y1, x2, y2)])}"""
    folders, suffixes = st.sampled_from(["", "día 1/", "a/b/"]), st.sampled_from(["jpg", "PNG"])
    first = draw(images().filter(lambda image: image[2]))
    return {
        f"{draw(folders)}im.{index} ü.{draw(suffixes)}": image
        for index, image in enumerate([first, *draw(st.lists(images(), max_size=3))])
    }


def as_truth(data, root):
    read = ((r.path.relative_to(root), (r.width, r.height, flat(r))) for r in data.records)
    return {path.as_posix(): image for path, image in read}


@pytest.mark.parametrize("format", FORMATS)
@settings(SEEDED, max_examples=15)
@given(truth=truths(), untidy=st.booleans())
def test_what_is_written_is_read_back_and_survives_conversion(format, truth, untidy):
    with TemporaryDirectory() as scratch:
        root = export(Path(scratch).resolve() / "set", format, truth, untidy)
        converted = root.parent / "elsewhere/out.json"
        assert convert(root, converted).format == format
        for data in (read_labelled(root, "train"), read_everything(converted)):
            assert as_truth(data, root / "images") == truth
            assert data.problems == []


@pytest.mark.parametrize("format", FORMATS)
def test_a_duplicate_box_is_read_once_and_named(tmp_path, format):
    car, bus = (NAMES[0], 4, 4, 12, 8), (NAMES[1], 4, 4, 12, 8)
    data = read_everything(export(tmp_path, format, {"1.jpg": (40, 20, [car, bus, car])}))
    [problem] = data.problems
    assert (flat(data.records[0]), data.dropped) == ([car, bus], 0)
    assert "duplicate" in problem


def damaged_bytes(draw, content):
    """One word, number or sign is replaced, or the file ends there."""
    start, end = draw(st.sampled_from([m.span() for m in re.finditer(rb"[\w.]+|\S", content)]))
    rest = draw(st.sampled_from([content[end:]] * 5 + [b""]))
    return content[:start] + draw(st.sampled_from(ODD_TEXTS)) + rest


def damaged_json(draw, content):
    """One value at any depth is removed, or replaced by one of another type."""

    def slots(node):
        if isinstance(node, dict | list):
            for key in node if isinstance(node, dict) else range(len(node)):
                yield node, key
                yield from slots(node[key])

    document = json.loads(content)
    every = list(slots(document))
    node, key = every[draw(st.integers(0, len(every) - 1))]
    node[key] = draw(st.sampled_from([*ODD_VALUES, ...]))
    if node[key] is ...:
        del node[key]
    return json.dumps(document).encode()


@pytest.mark.parametrize("format", FORMATS)
@settings(SEEDED, max_examples=60)
@given(data=st.data(), untidy=st.booleans())
def test_damaged_labels_are_read_or_refused_but_never_crash(format, data, untidy):
    with TemporaryDirectory() as scratch:
        root = export(Path(scratch), format, SMALL, untidy)
        names = [name for name, text in FORMATS[format](SMALL, untidy).items() if text]
        file = root / data.draw(st.sampled_from(names))
        structural = file.suffix == ".json" and data.draw(st.booleans())
        damage = damaged_json if structural else damaged_bytes
        file.write_bytes(damage(data.draw, file.read_bytes()))
        for path in (root, file):
            try:
                inspect(path)
                read_labelled(path, "val")
            except UserError as error:
                assert scratch in str(error)


@settings(SEEDED, max_examples=60)
@given(data=st.data())
def test_a_damaged_zip_is_read_or_refused_but_never_crashes(data):
    with TemporaryDirectory() as scratch, patch.dict(os.environ, XDG_CACHE_HOME=scratch):
        archive = zipped(export(Path(scratch, "set"), "coco", SMALL), Path(scratch, "set.zip"))
        content = bytearray(archive.read_bytes())
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
        archive.write_bytes(content)
        with suppress(UserError):
            inspect(archive)
        assert not list(Path(scratch).rglob("*.partial"))
