"""Images that every provider takes. One that is refused would fail each later request too."""

from __future__ import annotations

import io
from typing import BinaryIO

import PIL.Image
import PIL.ImageOps

from pillion import Failure, Image
from pillion.bundled.coding.bounds import size

MAX_SIDE = 2000
MAX_SENT = 3 << 20
MAX_FILE = 64 << 20
MAX_PIXELS = 80_000_000

_ACCEPTED = ("PNG", "JPEG", "GIF", "WEBP")


def read(stream: BinaryIO, name: str, file_size: int) -> tuple[str, Image]:
    """A note for the model, and the image."""
    if file_size > MAX_FILE:
        raise _too_large(name, size(file_size))
    data = stream.read()
    try:
        picture: PIL.Image.Image = PIL.Image.open(io.BytesIO(data), formats=(*_ACCEPTED, "BMP"))
        width, height = picture.size
        if width * height > MAX_PIXELS:
            raise _too_large(name, f"{width}x{height}")
        picture.load()
        if picture.format not in _ACCEPTED or max(width, height) > MAX_SIDE or len(data) > MAX_SENT:
            picture = PIL.ImageOps.exif_transpose(picture)
            width, height = picture.size
            picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
            data = _shrink(picture)
    except PIL.Image.DecompressionBombError:
        raise _too_large(name, f"over {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError):  # Pillow raises each of these for a broken file
        raise Failure("broken-image", f"{name} starts like an image, but is damaged.") from None
    image = Image(data)
    note = f"Read image file {name} [{image.mime_type}]"
    if picture.size != (width, height):
        note += f"\nIt is {width}x{height}, shown at {picture.width}x{picture.height}."
    return note, image


def _shrink(picture: PIL.Image.Image) -> bytes:
    side = MAX_SIDE
    while True:
        picture.thumbnail((side, side))
        for kind in ("PNG", "JPEG") if picture.mode == "RGB" else ("PNG",):
            encoded = io.BytesIO()
            picture.save(encoded, kind, quality=85)
            if encoded.tell() <= MAX_SENT:
                return encoded.getvalue()
        side = max(picture.size) * 2 // 3


def _too_large(name: str, measure: str) -> Failure:
    message = f"{name} is too large an image ({measure})."
    return Failure("too-large", message, recovery="Make a smaller copy, and read that.")
