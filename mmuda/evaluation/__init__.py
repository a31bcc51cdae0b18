from mmuda.evaluation.average_precision import ImageResult, Scores, coco_ap
from mmuda.evaluation.metric import DetectionAP, ap50_of

__all__ = ["DetectionAP", "ImageResult", "Scores", "ap50_of", "coco_ap"]
