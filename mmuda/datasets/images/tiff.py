"""Read TIFFs with more than 8 bits a sample or with extra bands, which Pillow often can't open."""

import logging
from typing import Any, BinaryIO, Self

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile

_GREY_OR_RGB = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_MAX_BANDS_AS_COLUMNS = 16
_MAX_BYTES = 4 << 30

# Silence tifffile: the caller reports an unreadable file, with its name.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class RasterTiff:
    """The first image in a TIFF, such as a thermal frame or a satellite image."""

    def __init__(self, tiff: Any) -> None:
        self.tiff, self.page = tiff, tiff.pages.first
        # By default, tifffile saves a (height, width, 5) array as one narrow page for each row.
        shape: Any = tiff.series[0].shape if tiff.is_shaped and self.page.axes == "YX" else ()
        self.page_per_row = len(shape) == 3 and shape[2] <= _MAX_BANDS_AS_COLUMNS < min(shape[:2])
        page_shape = (self.page.imagelength, self.page.imagewidth, self.page.samplesperpixel)
        self.height, self.width, self.bands = shape if self.page_per_row else page_shape
        self.deep = self.page.bitspersample > 8
        orientation = self.page.tags.valueof("Orientation", 1)
        self.orientation = int(orientation) if orientation in range(1, 9) else 1
        # GDAL marks pixels that have no measurement with this value.
        self.no_data = self.page.nodata if "GDAL_NODATA" in self.page.tags else None

    @classmethod
    def open(cls, file: BinaryIO) -> Self | None:
        """Return None for 8-bit grey, colour and palette images, which Pillow reads."""
        image = cls(TiffFile(file))
        usual_bands = (3, 4) if image.page.photometric == PHOTOMETRIC.RGB else (1,)
        unusual = image.deep or image.bands not in usual_bands
        return image if unusual and image.page.photometric in _GREY_OR_RGB else None

    def is_complete(self) -> bool:
        last = self.tiff.pages[-1] if self.page_per_row else self.page
        strips = zip(last.dataoffsets, last.databytecounts, strict=True)
        end = max(start + length for start, length in strips)
        has_all_rows = not self.page_per_row or len(self.tiff.pages) == self.height
        return bool(has_all_rows and end <= self.tiff.filehandle.size)

    def load(self) -> np.ndarray:
        """The stored samples, as (height, width, bands)."""
        stored = self.tiff.series[0] if self.page_per_row else self.page
        # tifffile would silently pad a truncated file.
        if stored.nbytes > _MAX_BYTES or not self.is_complete():
            raise ValueError("too large, or truncated")
        values: np.ndarray = stored.asarray()
        if self.page.axes == "SYX":
            values = np.moveaxis(values, 0, -1)
        return values.reshape(self.height, self.width, self.bands)
