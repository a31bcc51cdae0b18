"""Refuse a stack that mmuda can't run on, before its imports fail obscurely."""

from importlib.metadata import PackageNotFoundError, version

from packaging.specifiers import SpecifierSet

from mmuda.errors import UserError

# The bridges in this package and the fast path rest on these releases' internals.
SUPPORTED = {
    ("mmdet",): "==3.3.*",
    ("mmcv", "mmcv-lite"): ">=2.0.0,<2.2",
    ("mmengine", "mmengine-lite"): ">=0.10.3,<0.11",
    ("torch",): ">=2.1",
}


def check_stack() -> None:
    for names, wanted in SUPPORTED.items():
        found = {name: release for name in names if (release := _installed(name))}
        for name, release in found.items():
            if not SpecifierSet(wanted).contains(release, prereleases=True):
                raise UserError(
                    f"{name} {release} is installed, but mmuda needs {name}{wanted}. Run "
                    f"`pip install '{name}{wanted}'`, or give mmuda its own environment."
                )
    try:
        import cv2  # noqa: F401
    except ImportError as error:
        raise UserError(
            f"OpenCV can't be loaded: {error}. Its headless build needs no system library:\n"
            "    pip uninstall -y opencv-python opencv-python-headless\n"
            "    pip install --no-deps opencv-python-headless"
        ) from error


def _installed(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None
