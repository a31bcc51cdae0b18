"""TIFFs with more than 8 bits a sample or with extra bands, many of which Pillow can't open."""

import logging
from typing import Any, BinaryIO, Self

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile

_PLAIN_SAMPLES = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_MAX_BANDS_AS_COLUMNS = 16
_MAX_BYTES = 4 << 30

# A file that can't be read is reported by our caller, with its name.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffBands:
    """The first picture in a TIFF, with the part of a Pillow image's interface that we use."""

    format = "BANDS"

    def __init__(self, tiff: Any) -> None:
        self.tiff, self.page = tiff, tiff.pages.first
        # By default, tifffile saves a (height, width, 5) array as one narrow page for each row.
        shape: Any = tiff.series[0].shape if tiff.is_shaped and self.page.axes == "YX" else ()
        self.page_per_row = len(shape) == 3 and shape[2] <= _MAX_BANDS_AS_COLUMNS < min(shape[:2])
        sides = (self.page.imagelength, self.page.imagewidth, self.page.samplesperpixel)
        self.height, self.width, self.bands = shape if self.page_per_row else sides
        self.size = self.width, self.height
        self.deep = self.page.bitspersample > 8
        self.orientation = self.page.tags.valueof("Orientation", 1)

    @classmethod
    def of(cls, file: BinaryIO) -> Self | None:
        """None for 8-bit grey, colour and palette pictures, which are left to Pillow."""
        image = cls(TiffFile(file))
        usual_bands = (3, 4) if image.page.photometric == PHOTOMETRIC.RGB else (1,)
        unusual = image.deep or image.bands not in usual_bands
        return image if unusual and image.page.photometric in _PLAIN_SAMPLES else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.tiff.close()

    @property
    def is_whole(self) -> bool:
        last = self.tiff.pages[-1] if self.page_per_row else self.page
        parts = zip(last.dataoffsets, last.databytecounts, strict=True)
        end = max(start + length for start, length in parts)
        has_all_rows = not self.page_per_row or len(self.tiff.pages) == self.height
        return has_all_rows and end <= self.tiff.filehandle.size

    @property
    def no_data(self) -> float | None:
        """The value that GDAL gives to pixels that have none."""
        return self.page.nodata if "GDAL_NODATA" in self.page.tags else None

    def draft(self, *_: object) -> None:
        """There is no cheaper way to decode it."""

    def load(self) -> np.ndarray:
        """(height, width, bands), as stored."""
        stored = self.tiff.series[0] if self.page_per_row else self.page
        if stored.nbytes > _MAX_BYTES or not self.is_whole:  # tifffile would pad a cut file.
            raise ValueError("too large, or cut short")
        values = stored.asarray()
        if self.page.axes == "SYX":
            values = np.moveaxis(values, 0, -1)
        return values.reshape(self.height, self.width, self.bands)
