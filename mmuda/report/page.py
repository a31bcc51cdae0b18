"""Render report.html as a single file that works offline."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

_PICTURE_SIDE = 720
_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_page(**content: Any) -> str:
    page = _TEMPLATES.get_template("page.html").render(content)
    return page.encode(errors="replace").decode()  # A file's name may not be valid UTF-8.


def data_url(picture: Image.Image) -> str:
    """A reduced JPEG copy of the picture, to embed in the page."""
    zoom, stored = min(_PICTURE_SIDE / max(picture.size), 1), io.BytesIO()
    width, height = (max(round(zoom * side), 1) for side in picture.size)
    picture.resize((width, height), reducing_gap=2).save(stored, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(stored.getvalue()).decode()}"
