"""The commands and their arguments, which are named as the parameters in `mmuda.apis` are."""

from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

lazy from mmengine.config import DictAction

from mmuda import __version__
from mmuda.choices import DEFAULT_METHOD, DETECTORS, METHODS

_DATA = "a labelling tool's export, as a folder, a .zip or its label file"
_MODEL = "the folder of a run or an export"
_METHOD = f"{', '.join(METHODS)} or a method's config; default: %(default)s"
_DETECTOR = f"{', '.join(DETECTORS)} or any mmdet config; default: r50 with a GPU, tiny without"
_DEVICE = "cpu, cuda, cuda:N or mps; default: cuda if there is such a GPU"
_CLASSES = "keep, merge and rename classes: 'vehicle=car,bus,truck' person"

AddArgument = Callable[..., Action]


def build_parser() -> ArgumentParser:
    parser = ArgumentParser("mmuda", description="Adapt an object detector to unlabelled images.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> AddArgument:
        return commands.add_parser(name, help=purpose, description=purpose).add_argument

    add = command("adapt", "train on labelled images, adapt to unlabelled ones, and export")
    several = partial(add, action="append")
    several("--source", required=True, metavar="DATA", help=f"labelled images: {_DATA}; repeatable")
    several("--target", required=True, metavar="IMAGES", help="unlabelled images; repeatable")
    add("--out", required=True, metavar="DIR", help="the folder for the run and its detector")
    add("--method", default=DEFAULT_METHOD, metavar="NAME_OR_CONFIG", help=_METHOD)
    add("--detector", metavar="NAME_OR_CONFIG", help=_DETECTOR)
    add("--weights", metavar="FILE", help="a trained mmdet checkpoint; replaces the source stage")
    add(
        "--select",
        choices=("guard", "last"),
        default="guard",
        help="export the checkpoint that the label-free guard selects (the default), or the last",
    )
    several("--val", metavar="DATA", help="labelled target images, used only to report AP")
    add("--classes", nargs="+", action="extend", metavar="CLASS", help=_CLASSES)
    add("--iters", type=int, metavar="N", help="source stage iterations; other stages scale too")
    add("--seed", type=int, default=0, metavar="N", help="default: %(default)s")
    add("--resume", action="store_true", help="continue the run in --out, if there is one")
    add("--cfg-options", nargs="+", action=_KeyValues, metavar="K=V", help="override config keys")
    add("--device", help=_DEVICE)

    add = command("predict", "detect objects in a folder of images")
    add("model", help=_MODEL)
    add("images", help="a folder of images, or one image")
    add("--amp", action="store_true", help="bf16 where the hardware has it: faster, less exact")
    add("--out", required=True, metavar="FILE.json", help="a file or, for a data set, a new folder")
    add(
        "--format",
        choices=("list", "coco", "yolo"),
        default="list",
        help="a list of detections (the default), or a model-labelled data set to correct",
    )
    add(
        "--min-score",
        type=float,
        metavar="S",
        help="default: the detector's own threshold for a list; 0.3 for a data set and pictures",
    )
    add("--draw", metavar="DIR", help="also save each image with its boxes")
    add("--device", help=_DEVICE)

    add = command("eval", "score a detector on labelled images")
    add("model", help=_MODEL)
    add("data", help=_DATA)
    add("--classes", nargs="+", action="extend", metavar="CLASS", help=_CLASSES)
    add("--json", action="store_true", help="print only {ap50, ap, per_class}")
    add("--device", help=_DEVICE)

    add = command("inspect", "count a data set's images and boxes, and list its problems")
    add("data", help=f"{_DATA}; or a folder of images")
    add("--classes", nargs="+", action="extend", metavar="CLASS", help=_CLASSES)
    add("--json", action="store_true", help="print only {format, images, boxes, dropped, problems}")

    add = command("convert", "write any readable data set as COCO JSON")
    add("data", help=_DATA)
    add("--out", required=True, metavar="FILE.json")
    add("--classes", nargs="+", action="extend", metavar="CLASS", help=_CLASSES)

    add = command("export", "write the plain detector of a stage's checkpoint")
    add("checkpoint", help="such as RUN/source/final.pth")
    add("--out", required=True, metavar="DIR")
    add("--config", metavar="FILE", help="the run's config.py, if the detector has custom modules")

    add = command("train", "run a config, as tools/train.py does")
    _add_mmdet_arguments(add)
    add("--amp", action="store_true", help="mixed precision in every stage")
    add("--auto-scale-lr", action="store_true", help="scale learning rates with the batch size")
    add(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="CHECKPOINT",
        help="continue the run, by default from its latest checkpoint",
    )

    add = command("test", "test a checkpoint, as tools/test.py does")
    _add_mmdet_arguments(add)
    add("checkpoint", help="any stage's checkpoint, or a detector.pth")
    add("--out", metavar="FILE.pkl", help="dump the predictions")
    add("--show", action="store_true", help="show the detections")
    add("--show-dir", metavar="DIR", help="save pictures of the detections in the log folder")
    add("--wait-time", type=float, default=2, metavar="SECONDS", help="how long to show a picture")
    add("--tta", action="store_true", help="test-time augmentation, as in mmdet")

    add = command("benchmark", "compare methods on domain pairs, over several seeds")
    add("suite", help="a suite file, such as mmuda::suites/small.py")
    add("--out", required=True, metavar="DIR", help="the folder for the runs and the results")
    add("--data-root", metavar="DIR", help="the folder that the suite's data paths are relative to")
    add("--jobs", type=int, metavar="N", help="parallel jobs; default: as many as the machine fits")
    only = partial(add, nargs="+", action="extend", help="run only these for now")
    only("--methods", metavar="NAME")
    only("--pairs", metavar="NAME")
    only("--seeds", type=int, metavar="N")
    add("--device", help=_DEVICE)

    add = command("fetch", "download the pretrained weights that a run needs, for use offline")
    add("--method", default=DEFAULT_METHOD, metavar="NAME_OR_CONFIG", help="as for adapt")
    add("--detector", metavar="NAME_OR_CONFIG", help="as for adapt; default: every preset")
    add("--config", metavar="FILE", help="a config for `mmuda train`")

    add = command("demo", "adapt from generated clear scenes to foggy ones")
    add("--out", metavar="DIR", help="default: a new folder in work_dirs")
    add("--seed", type=int, default=0, metavar="N", help="default: %(default)s")
    add("--device", help=_DEVICE)
    return parser


def _add_mmdet_arguments(add: AddArgument) -> None:
    """The arguments that `train` and `test` share."""
    add("config", help="a file, or mmuda::PATH, or mmdet::PATH")
    add("--work-dir", metavar="DIR", help="default: work_dirs/CONFIG")
    add("--cfg-options", nargs="+", action=_KeyValues, metavar="K=V", help="override config keys")
    add("--launcher", choices=("none", "pytorch", "slurm", "mpi"), default="none")
    add("--local_rank", "--local-rank", type=int, help="set by launchers")
    add("--device", help=_DEVICE)


class _KeyValues(Action):
    """mmengine's `DictAction`, except that a repeated option adds to the earlier values."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None
    ) -> None:
        earlier = getattr(namespace, self.dest) or {}
        try:
            DictAction(self.option_strings, self.dest)(parser, namespace, values, option)
        except ValueError, AssertionError:
            parser.error(f"{option} takes KEY=VALUE pairs, with brackets that match")
        setattr(namespace, self.dest, earlier | getattr(namespace, self.dest))
