"""Average precision on labelled images. Importing this registers the metrics."""

from mmuda.evaluation.coco import DetectionAP, ImageResult, Scores, ap50_of, coco_ap
from mmuda.evaluation.voc import VOCAP
