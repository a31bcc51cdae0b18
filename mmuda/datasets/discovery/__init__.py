"""Work out which files of a folder are labels and images, and which belong together.

Start reading at `labelled`, which lists the folder (`tree`), recognises its label files
(`format_detection`), and hands them to one of two readers:

- `per_split` reads listings, which cover many images each. It finds each image by the name that the
  file gives it (`image_index`).
- `per_image` reads formats with a file per image. It matches the two by file name (`pairing`), and
  takes splits and class names from `declared_splits` and `yolo_settings`.
"""
