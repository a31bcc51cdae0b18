"""Train and predict with mmdet alone: python stock_training.py CONFIG WORK_DIR IMAGES"""

import json
import sys
from pathlib import Path

from mmdet.apis import inference_detector, init_detector
from mmengine.config import Config
from mmengine.runner import Runner

config, work_dir, images = map(Path, sys.argv[1:])
cfg = Config.fromfile(config)
cfg.work_dir = str(work_dir)
Runner.from_cfg(cfg).train()

model = init_detector(work_dir / config.name, str(work_dir / "epoch_1.pth"), device="cpu")
found = {}
for path in sorted(images.iterdir()):
    instances = inference_detector(model, str(path)).pred_instances
    found[path.name] = {key: value.tolist() for key, value in instances.items()}
(work_dir / "found.json").write_text(json.dumps(found))
