"""--source, --target, --val and --cfg-options, given more than once."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from helpers import config_with_attributes, edited_copy, summary

from mmuda.apis.demo import DETECTOR
from mmuda.cli import main
from mmuda.datasets.mmdet_datasets import ImageFolder, LabelledImages


def rename_trees(coco):
    coco["categories"][1]["name"] = "bush"


@pytest.mark.report
def test_every_value_of_a_repeated_option_is_used(scenes, tmp_path, capsys):
    second = edited_copy(scenes.val, tmp_path / "second.json", rename_trees)
    arguments = [
        *("adapt", "--detector", DETECTOR, "--method", "bdc", "--select", "last", "--iters", 2),
        *("--source", scenes.source, "--source", second, "--out", tmp_path / "run"),
        *("--target", scenes.target, "--target", scenes.val.with_suffix("")),
        *("--cfg-options", "train_dataloader.batch_size=3", "--cfg-options", "log_level=WARNING"),
    ]
    assert main(list(map(str, arguments))) == 0
    printed = capsys.readouterr().out
    assert "source: 71 images" in printed and "target: 35 images" in printed
    assert "The report lacks" not in printed
    assert summary(tmp_path / "run")["classes"] == ["car", "tree", "bush"]
    cfg = config_with_attributes(tmp_path / "run/config.py")
    assert (cfg.train_dataloader.batch_size, cfg.log_level) == (3, "WARNING")
    assert main([*map(str, arguments), "--resume"]) == 0


def test_a_small_source_is_drawn_more_often_but_scored_once(scenes):
    def draws(**options):
        dataset = LabelledImages([str(scenes.source), str(scenes.val)], **options)
        paths = (dataset.get_data_info(index)["img_path"] for index in range(len(dataset)))
        return Counter(Path(path).parent.name for path in paths)

    assert draws() == dict(clear=60, val=2 * 11)
    assert draws(test_mode=True) == dict(clear=60, val=11)


def test_an_image_in_two_of_the_folders_counts_once(scenes, tmp_path):
    inner = shutil.copytree(scenes.target, tmp_path / "inner")
    assert len(ImageFolder([str(tmp_path), str(inner)])) == 24
