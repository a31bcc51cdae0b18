"""The `mmuda` command: call a function of `mmuda.apis`, and explain any error."""

import errno
import io
import os
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from mmuda import apis
from mmuda.cli.parser import build_parser
from mmuda.cli.printing import print_result
from mmuda.errors import UserError, is_full_disk
from mmuda.process import hide_library_warnings, tune_process

# The commands whose function in `mmuda.apis` has another name.
_FUNCTIONS = {"eval": "evaluate", "predict": "stream_predictions", "demo": "run_demo"}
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
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may not encode every file name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return run(command, options)
    except UserError as error:
        return _fail(str(error))
    except ImportError as error:
        if error.name != "cv2":
            raise
        return _fail(f"OpenCV can't be loaded: {error}. {_HEADLESS_OPENCV}")
    except BrokenPipeError:  # The reader has stopped, as in `mmuda inspect DATA | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        if is_full_disk(error):
            place = error.filename or options.get("out") or options.get("work_dir") or "the output"
            advice = f"Free some space.{_resume_hint(argv)}"
            return _fail(f"the disk that holds {place} is full. {advice}")
        if error.errno in _BAD_PATH:
            return _fail(f"{error.filename}: {error.strerror}. Check the path.")
        raise
    except KeyboardInterrupt as error:
        if os.environ.get("RANK", "0") == "0":
            cause = str(error).rstrip(".") or "stopped"
            print(f"\nmmuda: {cause}.{_resume_hint(argv)}", file=sys.stderr)
        return 128 + getattr(error, "signal", 2)


def run(command: str, options: dict[str, Any]) -> int:
    """Run a parsed command, and return its exit status."""
    hide_library_warnings()
    function = getattr(apis, _FUNCTIONS.get(command, command))  # This triggers the lazy imports.
    tune_process()
    options.pop("local_rank", None)  # Launchers also set LOCAL_RANK, which is what mmengine reads.
    as_json = options.pop("json", False)
    result = function(**options)
    print_result(command, result, options, as_json)
    return 1 if command == "benchmark" and result["failed"] else 0


def _fail(message: str) -> int:
    print(f"mmuda: {message}", file=sys.stderr)
    return 2


def _resume_hint(argv: Sequence[str]) -> str:
    """Say how to continue the run. A checkpoint given to --resume is left out, as it is stale."""
    if argv[0] == "benchmark":
        return " The same command continues it."
    if argv[0] not in ("adapt", "train"):
        return ""
    kept = [
        word
        for before, word in zip(["", *argv], argv, strict=False)
        if word.partition("=")[0] != "--resume"
        if before != "--resume" or word.startswith("-")
    ]
    return f" Continue with:\n    {shlex.join(['mmuda', *kept, '--resume'])}"
