"""The commands' arguments. Their names are those of the functions in `mmuda.apis`."""

from argparse import Action, ArgumentParser, Namespace
from functools import partial
from typing import Any

lazy from mmengine.config import DictAction

from mmuda import __version__
from mmuda.choices import DEFAULT_METHOD, DETECTORS, METHODS

_DATA = "a labelling tool's export, as a folder, a .zip or its label file"
_RUN_A_MODEL = ("adapt", "predict", "eval", "train", "test", "benchmark", "demo")
_MODEL = "the folder of a run or an export"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser("mmuda", description="Adapt an object detector to unlabelled images.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_arguments, purpose in (
        ("adapt", _adapt, "train on labelled images, adapt to unlabelled ones, and export"),
        ("predict", _predict, "detect objects in a folder of images"),
        ("eval", _eval, "score a detector on labelled images"),
        ("inspect", _inspect, "count a data set's images and boxes, and list its problems"),
        ("convert", _convert, "write any readable data set as COCO JSON"),
        ("export", _export, "write the plain detector of a stage's checkpoint"),
        ("train", _train, "run a config, as tools/train.py does"),
        ("test", _test, "test a checkpoint, as tools/test.py does"),
        ("benchmark", _benchmark, "run methods on domain pairs with several seeds, as one table"),
        ("fetch", _fetch, "download a recipe's pretrained weights, for machines with no network"),
        ("demo", _demo, "adapt from generated clear scenes to foggy ones"),
    ):
        command = commands.add_parser(name, help=purpose, description=purpose)
        add_arguments(command)
        if name in _RUN_A_MODEL:
            command.add_argument(
                "--device", help="cpu, cuda, cuda:N or mps; default: cuda if there is such a GPU"
            )
    return parser


def _adapt(parser: ArgumentParser) -> None:
    add = parser.add_argument
    several = partial(add, action="append")
    several("--source", required=True, metavar="DATA", help=f"labelled images: {_DATA}; repeatable")
    several("--target", required=True, metavar="IMAGES", help="unlabelled images; repeatable")
    add("--out", required=True, metavar="DIR", help="where the run and its detector go")
    add(
        "--method",
        default=DEFAULT_METHOD,
        metavar="NAME_OR_CONFIG",
        help=f"{', '.join(METHODS)} or a method's config; default: %(default)s",
    )
    add(
        "--detector",
        metavar="NAME_OR_CONFIG",
        help=f"{', '.join(DETECTORS)} or any mmdet config; default: r50 with a GPU, tiny without",
    )
    add(
        "--weights",
        metavar="FILE",
        help="a trained mmdet checkpoint, which replaces the source stage",
    )
    add(
        "--select",
        choices=("guard", "last"),
        default="guard",
        help="export the label-free guard's choice of checkpoint (the default), or the last",
    )
    several("--val", metavar="DATA", help="labelled target images: reported on, never decided by")
    _classes(parser)
    add(
        "--iters", type=int, metavar="N", help="the source stage's length; the others scale with it"
    )
    add("--seed", type=int, default=0, metavar="N", help="default: %(default)s")
    add("--resume", action="store_true", help="continue the run in --out, if there is one")
    _cfg_options(parser)


def _predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help=_MODEL)
    add("images", help="a folder of images, or one image")
    add("--amp", action="store_true", help="bf16 where the hardware has it: faster, less exact")
    add("--out", required=True, metavar="FILE.json", help="for a data set, also a new folder")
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
        help="default: the detector's own for a list; 0.3 for a data set and for pictures",
    )
    add("--draw", metavar="DIR", help="also save each image with its boxes")


def _inspect(parser: ArgumentParser) -> None:
    parser.add_argument("data", help=f"{_DATA}; or a folder of images")
    _classes(parser)
    parser.add_argument(
        "--json", action="store_true", help="print {format, images, boxes, dropped, problems} alone"
    )


def _convert(parser: ArgumentParser) -> None:
    parser.add_argument("data", help=_DATA)
    parser.add_argument("--out", required=True, metavar="FILE.json")
    _classes(parser)


def _benchmark(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("suite", help="a suite file, such as mmuda::suites/small.py")
    add("--out", required=True, metavar="DIR", help="for the runs and the results; it resumes")
    add("--data-root", metavar="DIR", help="where the suite's relative data paths start")
    add("--jobs", type=int, metavar="N", help="at once; default: what the GPUs, or the cores, hold")
    only = partial(add, nargs="+", action="extend", help="run only these for now")
    only("--methods", metavar="NAME")
    only("--pairs", metavar="NAME")
    only("--seeds", type=int, metavar="N")


def _fetch(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--method", default=DEFAULT_METHOD, metavar="NAME_OR_CONFIG", help="as for adapt")
    add("--detector", metavar="NAME_OR_CONFIG", help="as for adapt")
    add("--config", metavar="FILE", help="a config for `mmuda train`")


def _eval(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=_MODEL)
    parser.add_argument("data", help=_DATA)
    _classes(parser)
    parser.add_argument("--json", action="store_true", help="print {ap50, ap, per_class} alone")


def _export(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="such as RUN/source/final.pth")
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="the run's config.py: needed only for a detector with your own modules",
    )


def _train(parser: ArgumentParser) -> None:
    _mmdet_common(parser)
    add = parser.add_argument
    add("--amp", action="store_true", help="mixed precision in every stage")
    add(
        "--auto-scale-lr",
        action="store_true",
        help="scale learning rates with the global batch size",
    )
    add(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="CHECKPOINT",
        help="continue the run, by default from its latest checkpoint",
    )


def _test(parser: ArgumentParser) -> None:
    _mmdet_common(parser)
    add = parser.add_argument
    add("checkpoint", help="any stage's checkpoint, or a detector.pth")
    add("--out", metavar="FILE.pkl", help="dump the predictions")
    add("--show", action="store_true", help="show the detections")
    add("--show-dir", metavar="DIR", help="save pictures of the detections in the log folder")
    add("--wait-time", type=float, default=2, metavar="SECONDS", help="per picture shown")
    add("--tta", action="store_true", help="test-time augmentation, as in mmdet")


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="default: a new folder in work_dirs")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: %(default)s")


def _mmdet_common(parser: ArgumentParser) -> None:
    parser.add_argument("config", help="a file, or mmuda::PATH, or mmdet::PATH")
    parser.add_argument("--work-dir", metavar="DIR", help="default: work_dirs/CONFIG")
    _cfg_options(parser)
    parser.add_argument("--launcher", choices=("none", "pytorch", "slurm", "mpi"), default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, help="set by launchers")


def _classes(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--classes",
        nargs="+",
        action="extend",
        metavar="CLASS",
        help="keep, merge and rename classes: 'vehicle=car,bus,truck' person",
    )


def _cfg_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options", nargs="+", action=_KeyValues, metavar="K=V", help="override config keys"
    )


class _KeyValues(Action):
    """mmengine's `DictAction`, which here adds to what an earlier use of the option gave."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None
    ) -> None:
        earlier = getattr(namespace, self.dest) or {}
        try:
            DictAction(self.option_strings, self.dest)(parser, namespace, values, option)
        except ValueError, AssertionError:
            parser.error(f"{option} takes KEY=VALUE pairs, with brackets that match")
        setattr(namespace, self.dest, earlier | getattr(namespace, self.dest))
