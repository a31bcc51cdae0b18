"""What a process of our own does once mmengine and mmdet are imported."""

import atexit
import gc
import warnings


def hide_library_warnings() -> None:
    """They use torch APIs that are now deprecated. Users can do nothing about that."""
    warnings.filterwarnings("ignore", module=r"(mmengine|mmdet|mmcv|torch)(\.|$)")


def settle_imports() -> None:
    hide_library_warnings()
    gc.freeze()  # mmengine collects garbage for each data set; spare it all that was imported.
    # Frozen objects would outlive the interpreter's last collection, and Triton's bindings report
    # theirs as leaks.
    atexit.register(gc.unfreeze)
