"""Average precision on labelled images."""

from mmuda.evaluation.average_precision import ImageResult, Scores, coco_ap
from mmuda.evaluation.metric import VOCAP, DetectionAP, ap50_of
