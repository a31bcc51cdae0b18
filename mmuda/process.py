"""Settings for a whole process. Our commands apply them; the library never does."""

import atexit
import ctypes
import gc
import platform
import warnings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's numbers for these options of `mallopt`


def hide_library_warnings() -> None:
    """These libraries use APIs that are now deprecated, which users can do nothing about."""
    warnings.filterwarnings("ignore", module=r"(mmengine|mmdet|mmcv|torch)(\.|$)")


def tune_process() -> None:
    """Speed up memory management. Call it after the imports."""
    gc.freeze()  # mmengine collects garbage for each data set. This spares it the imported objects.
    atexit.register(gc.unfreeze)  # Otherwise, Triton reports its frozen objects as leaks at exit.
    # By default glibc maps fresh pages for each large tensor, so every step has page faults.
    if platform.libc_ver()[0] == "glibc":
        for threshold in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(threshold, 2**30)
