"""A parser for each label format.

VOC, YOLO, KITTI and LabelMe have a file per image, and their parsers return `ImageLabels`. COCO,
CVAT, Label Studio and CSV list many images in one file, and their parsers return a `Listing`.
"""
