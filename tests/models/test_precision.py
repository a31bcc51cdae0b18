"""Under mixed precision, every kind of head gives its boxes, scores and losses in float32."""

from copy import deepcopy

import pytest
import torch
from mmdet.models import SingleRoIExtractor
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.logging import MessageHub
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from mmengine.utils import apply_to

from benchmarks.detector_families import CONFIGS
from benchmarks.small_detectors import shallow_resnets, small_config
from mmuda.models.fast.speed_up import speed_up, use_library_ops

pytestmark = pytest.mark.filterwarnings("ignore:torch.meshgrid")  # mmdet's call, raised in torch
PRECISIONS = [
    ("cpu", torch.bfloat16),
    pytest.param("cuda", torch.bfloat16, marks=pytest.mark.gpu),
    pytest.param("cuda", torch.float16, marks=pytest.mark.gpu),
]
FAMILIES = [
    *("autoassign", "free_anchor", "tood"),  # Their losses call `binary_cross_entropy`.
    *("conditional_detr", "dab_detr", "deformable_detr", "detr", "dino"),
    *("carafe", "gfl", "sparse_rcnn"),
]


@pytest.fixture(autouse=True)
def _refusing_as_cuda_does(monkeypatch):
    stock = torch.nn.functional.binary_cross_entropy

    def refusing(*args, **kwargs):
        assert not torch.is_autocast_enabled("cpu")
        return stock(*args, **kwargs)

    monkeypatch.setattr("torch.nn.functional.binary_cross_entropy", refusing)


@shallow_resnets()
def small_detector(name, prepare, device):
    detector = MODELS.build(ConfigDict(small_config(name)["model"]))
    detector.init_weights()
    prepare(detector.to(device))
    return deepcopy(detector)  # As a teacher is made.


def batch(device):
    size = (128, 160)
    info = dict(img_shape=size, ori_shape=size, pad_shape=size, batch_input_shape=size)
    samples = [DetDataSample(metainfo=info | dict(scale_factor=(1.0, 1.0))) for _ in range(2)]
    for sample in samples:
        boxes = torch.tensor([[9.3, 12.1, 70.6, 61.7], [60.2, 70.9, 120.4, 110.3]])
        sample.gt_instances = InstanceData(bboxes=boxes, labels=torch.tensor([0, 1]))
    return torch.randn(2, 3, *size, device=device), [sample.to(device) for sample in samples]


@pytest.mark.parametrize(("device", "dtype"), PRECISIONS, ids=str)
@pytest.mark.parametrize("prepare", [speed_up, use_library_ops])
@pytest.mark.parametrize("family", FAMILIES)
def test_boxes_scores_and_losses_are_float32(family, prepare, device, dtype):
    detector = small_detector(f"{family}/{CONFIGS[family][0]}", prepare, device)
    pixels, samples = batch(device)
    MessageHub.get_current_instance().update_info("epoch", 4)  # TOOD's own loss starts here.
    with torch.autocast(device, dtype), torch.no_grad():
        assert detector.backbone(pixels)[0].dtype == dtype
        losses = detector.loss(pixels, samples)
        found = detector.eval().predict(pixels[:1], samples[:1])[0].pred_instances
    types = set()
    apply_to([losses, found.bboxes, found.scores], torch.is_tensor, lambda x: types.add(x.dtype))
    assert len(found) and types == {torch.float32}


@pytest.mark.parametrize("prepare", [speed_up, use_library_ops])
def test_detrs_head_is_not_rounded_on_the_way(prepare):
    head = small_detector(f"detr/{CONFIGS['detr'][0]}", prepare, "cpu").bbox_head
    queries = torch.randn(2, 1, 16, 256).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        halved = head(queries)
    torch.testing.assert_close(halved, head(queries.float()))


def test_rois_are_not_rounded_without_the_fast_path():
    extractor = SingleRoIExtractor(dict(type="RoIAlign", output_size=2), 1, [1])
    use_library_ops(extractor)
    features, rois = torch.randn(1, 1, 4, 1024).bfloat16(), torch.tensor([[0, 1001.0, 0, 1003, 4]])
    with torch.autocast("cpu", torch.bfloat16):
        pooled = extractor([features], rois)
    torch.testing.assert_close(pooled, extractor.roi_layers[0](features.float(), rois))
