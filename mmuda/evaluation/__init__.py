from mmuda.evaluation.average_precision import ImageResult, Scores, coco_ap
from mmuda.evaluation.metric import VOCAP, DetectionAP, ap50_of

__all__ = ["VOCAP", "DetectionAP", "ImageResult", "Scores", "ap50_of", "coco_ap"]
