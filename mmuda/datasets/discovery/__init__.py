"""Work out which files of a folder are labels and images, and which belong together.

Start reading at `labelled`, which lists the folder (`tree`) and hands it to one of two readers:

- `listings` reads formats with many images in one file. It finds each image by the name that the
  file gives it (`image_index`).
- `per_image` reads formats with a file per image. It matches the two by file name (`pairing`), and
  takes splits and class names from `declared_splits` and `yolo_settings`.
"""
