"""The `mmuda` command."""

import errno
import io
import os
import shlex
import sys
from collections.abc import Sequence

from mmuda.cli.commands import run
from mmuda.cli.parser import build_parser
from mmuda.errors import UserError, is_full_disk

_RESUMABLE = ("adapt", "train")
_HEADLESS_OPENCV = """\
Its headless build needs no system library:
    pip uninstall -y opencv-python opencv-python-headless
    pip install --no-deps opencv-python-headless"""
_BAD_PATH = (
    errno.EACCES,
    errno.EPERM,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.EEXIST,
    errno.EROFS,
    errno.ELOOP,
    errno.ENAMETOOLONG,
)


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    options = vars(build_parser().parse_args(argv))
    command = options.pop("command")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may be in any script, or in none.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return run(command, options)
    except UserError as error:
        return _fail(str(error))
    except ImportError as error:
        if error.name != "cv2":
            raise
        return _fail(f"OpenCV can't be loaded: {error}. {_HEADLESS_OPENCV}")
    except BrokenPipeError:  # as in `mmuda inspect DATA | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        if is_full_disk(error):
            place = error.filename or options.get("out") or options.get("work_dir") or "the output"
            return _fail(f"the disk that holds {place} is full. Free some space.{_again(argv)}")
        if error.errno in _BAD_PATH:
            return _fail(f"{error.filename}: {error.strerror}. Check the path.")
        raise
    except KeyboardInterrupt as error:
        if os.environ.get("RANK", "0") == "0":
            cause = str(error).rstrip(".") or "stopped"
            print(f"\nmmuda: {cause}.{_again(argv)}", file=sys.stderr)
        return 128 + getattr(error, "signal", 2)


def _fail(message: str) -> int:
    print(f"mmuda: {message}", file=sys.stderr)
    return 2


def _again(argv: Sequence[str]) -> str:
    """The command that continues a run. A checkpoint named after --resume is behind by now."""
    if argv[0] == "benchmark":
        return " The same command continues it."
    if argv[0] not in _RESUMABLE:
        return ""
    kept = [
        word
        for before, word in zip(["", *argv], argv, strict=False)
        if word.partition("=")[0] != "--resume"
        if before != "--resume" or word.startswith("-")
    ]
    return f" Continue with:\n    {shlex.join(['mmuda', *kept, '--resume'])}"
