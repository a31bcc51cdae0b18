"""Hides GPUs before torch loads: tests compare weights bit for bit, which holds only on a CPU.

`make test-gpu` shows them, and runs the tests marked `gpu`.
"""

import os

if not os.environ.get("MMUDA_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
