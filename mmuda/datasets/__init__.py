"""Read data sets into `records.Collection`, and wrap them as mmdet data sets.

`discovery` works out which files of a folder belong together, `formats` parses label files, and
`images` checks image files. None of the three imports torch, so `mmuda inspect` starts quickly.
"""
