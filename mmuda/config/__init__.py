"""Read, write and edit mmengine configs."""

from mmuda.config.data import (
    concatenated,
    dataset_chain,
    leaf_datasets,
    replace_dataset,
    target_dataset,
)
from mmuda.config.files import CONFIG_SUFFIXES, override, read_config, write_config
from mmuda.config.models import (
    describe_model,
    detection_cap,
    names_checkpoint,
    set_class_count,
    without_pretrained,
)
from mmuda.config.tree import Settings, comparable, merged, plain, short_type, walk
