"""The `mmuda` command."""

import sys
from collections.abc import Sequence

from mmuda.cli.commands import run
from mmuda.cli.parser import build_parser
from mmuda.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(build_parser().parse_args(argv))
    try:
        run(options.pop("command"), options)
    except UserError as error:
        print(f"mmuda: {error}", file=sys.stderr)
        return 2
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        print(f"mmuda: {error.filename}: {error.strerror}. Check the path.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nmmuda: stopped. To continue a run, add --resume.", file=sys.stderr)
        return 130
    return 0
