"""A .zip as a data set."""

import shutil
import stat
import struct
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipFile, ZipInfo

import pytest
from exports import FORMATS, LINE, coco, export, flat, image, random_truth, write, zipped
from helpers import changed, edited_copy, summary, weights

from mmuda.apis import convert, evaluate, inspect
from mmuda.datasets.discovery.archives import unpacked
from mmuda.datasets.discovery.labelled import read_everything, read_labelled
from mmuda.errors import UserError

SET = {"a.json": coco("1.jpg"), "1.jpg": image()}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def archive_of(file, members):
    with ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file


def boxes_by_name(data):
    return {record.path.name: flat(record) for record in data.records}


def test_a_zip_reads_as_its_folder_and_its_conversion_needs_no_cache(tmp_path, cache):
    for format in FORMATS:
        folder = export(tmp_path / format, format, random_truth(0))
        archive, out = zipped(folder, tmp_path / f"{format}.zip"), tmp_path / f"out/{format}.json"
        assert inspect(archive) == inspect(folder)
        for _ in range(2):
            convert(archive, out)
        shutil.rmtree(cache)
        assert boxes_by_name(read_everything(out)) == boxes_by_name(read_everything(folder))
    write(tmp_path, {"mine_images/1.jpg": "mine"})
    with pytest.raises(UserError, match="mine_images exists"):
        convert(archive, tmp_path / "mine.json")


def test_a_zip_keeps_its_paths_until_its_content_changes(tmp_path, cache):
    archive = archive_of(tmp_path / "set.zip", SET)
    with ThreadPoolExecutor(4) as pool:
        [folder] = set(pool.map(unpacked, [archive] * 4))
    shutil.rmtree(cache)
    assert unpacked(archive_of(archive, SET)) == folder
    assert (folder / "1.jpg").read_bytes() == image()
    archive_of(archive, SET | {"a.json": coco("1.jpg", bbox=[16, 5, 10, 10])})
    assert flat(read_everything(archive).records[0]) == [("car", 16, 5, 26, 15)]


def test_a_compressed_folder_is_read_and_its_stale_path_is_not_followed(tmp_path):
    elsewhere = write(tmp_path / "old", {"images/2.jpg": None, "labels/2.txt": LINE})
    members = {
        "set\\data.yaml": f"path: {elsewhere}\ntrain: images\nnames: [car]",
        "set\\images\\1.jpg": image(),
        "set\\labels\\1.txt": LINE + "0 .5 .5 0 0",
        "__MACOSX/set/._data.yaml": "x",
    }
    data = read_labelled(archive_of(tmp_path / "set.ZIP", members), "train")
    assert boxes_by_name(data) == {"1.jpg": [("car", 15, 5, 25, 15)]}
    assert data.problems[0].startswith(f"{tmp_path}/set.ZIP/labels/1.txt: ")


@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "C:/x", "/x"])
def test_a_path_that_leads_out_is_refused_before_anything_is_written(tmp_path, cache, name):
    with pytest.raises(UserError, match=r"set.zip holds .* leads out of the archive"):
        inspect(archive_of(tmp_path / "set.zip", SET | {name: "x"}))
    assert not cache.exists()


def test_links_are_not_unpacked(tmp_path):
    (link := ZipInfo("up")).external_attr = (stat.S_IFLNK | 0o777) << 16
    folder = unpacked(archive_of(tmp_path / "set.zip", SET | {link: ".."}))
    assert sorted(path.name for path in folder.iterdir()) == sorted(SET)


def test_an_archive_past_a_limit_is_refused_unpacked(tmp_path, cache, monkeypatch):
    archive = archive_of(tmp_path / "set.zip", SET)
    content = bytearray(archive.read_bytes())
    struct.pack_into("<I", content, content.index(b"PK\1\2") + 24, 3 << 30)  # the stated size
    archive.write_bytes(content)
    with pytest.raises(UserError, match=r"set.zip would unpack to 3.0 GiB, and the limit"):
        inspect(archive)
    monkeypatch.setattr("mmuda.datasets.discovery.archives.MAX_FILES", 1)
    with pytest.raises(UserError, match=r"set.zip has 2 entries, and the limit is 1"):
        inspect(archive_of(archive, SET))
    assert not cache.exists()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"a.json": coco("1.jpg")}, "set.zip holds no images"),
        (SET | {"a.json": coco("1.jpg")[:-1]}, "set.zip/a.json, line 1"),
    ],
)
def test_a_mistake_is_named_by_its_place_in_the_archive(tmp_path, members, message):
    with pytest.raises(UserError, match=message):
        inspect(archive_of(tmp_path / "set.zip", members))


def test_a_run_on_zips_equals_one_on_their_folders(quick_adapt, scenes, tmp_path, cache):
    labels = edited_copy(scenes.val, tmp_path / "set/val.json", lambda coco: None)
    labels.with_suffix("").unlink()
    shutil.copytree(scenes.val.with_suffix(""), labels.with_suffix(""))
    archive = zipped(labels.parent, tmp_path / "set.zip")
    runs = {labels: tmp_path / "plain", archive: tmp_path / "zipped"}
    for data, run in runs.items():
        quick_adapt(run, data, val=data, method="source", iters=2)
    assert not changed(*(weights(run / "detector.pth") for run in runs.values()))
    shutil.rmtree(cache)
    reported = summary(runs[archive])["stages"][-1]["target_ap50"]
    assert evaluate(runs[archive], archive)["ap50"] == pytest.approx(reported)
