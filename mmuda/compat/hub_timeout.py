"""Hugging Face's client can't connect if `HF_HUB_ETAG_TIMEOUT` is over 24 days.

Such a value is meant as "no limit", but it overflows the system's `poll` call.
"""

from huggingface_hub import constants

_ONE_DAY = 24 * 60 * 60
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _ONE_DAY)
