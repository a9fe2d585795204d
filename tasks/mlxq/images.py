"""Images as a job carries them, in `data:` URLs, and the limits on them."""

import base64
import contextlib
import io
import math
import os
import re
from pathlib import Path
from typing import Any

from mlxq.errors import JobError

MAX_IMAGES = 16
MAX_BYTES = 10 << 20
MAX_PIXELS = 64_000_000
SHOWN_PIXELS = {"auto": 2048 * 2048, "low": 512 * 512}
"""A larger image is scaled down to this area before the model's own processor gets it."""

_START = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
# Pillow would hand some other formats to another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")


def url_of(image: Any) -> str:
    """Return the `data:` URL for a caller's own path or bytes. A URL stays as it is."""
    if isinstance(image, str | os.PathLike) and not re.match("data:|https?:", str(image), re.I):
        try:
            with Path(image).expanduser().open("rb") as file:
                image = file.read(MAX_BYTES + 1)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            message = f"images: cannot read {image!s:.200}: {cause}"
            raise JobError("invalid_job", message, "images") from None
    if isinstance(image, bytes | bytearray | memoryview):
        return f"data:;base64,{base64.b64encode(image).decode()}"  # The bytes show their format.
    if not isinstance(image, str):
        message = f"images: give each as a path or as a file's bytes, not as {type(image).__name__}"
        raise JobError("invalid_job", message, "images")
    return image


def checked_url(url: str) -> str:
    """Raise for a URL that cannot hold an image, without decoding it."""
    if not (start := _START.match(url)):
        raise ValueError(
            "it must be a data: URL in base64, such as data:image/png;base64,... A worker fetches "
            "no URL and opens no path"
        )
    if len(url.rstrip("=")) - start.end() > math.ceil(MAX_BYTES * 4 / 3):
        raise JobError("too_large", f"an image is past the limit of {MAX_BYTES >> 20} MiB")
    return url


def opened(url: str, number: int) -> Any:
    """Return a Pillow image of which only the header has been read. `number` counts from 1."""
    import pi_heif
    from PIL import Image

    pi_heif.register_heif_opener()
    try:
        data = base64.b64decode("".join(url.partition(",")[2].split()), validate=True)
    except ValueError:
        raise JobError("invalid_job", f"image {number} is not valid base64") from None
    too_large = JobError("too_large", f"image {number} is past the limit of {MAX_PIXELS:,} pixels")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    except Exception:  # Each format's reader has errors of its own.
        formats = f"{', '.join(_FORMATS[:-1])} or {_FORMATS[-1]}"
        raise JobError("invalid_job", f"image {number} is damaged, or is not {formats}") from None
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    return image


def decoded(url: str, number: int, most_pixels: int) -> Any:
    with opened(url, number) as image:
        try:
            return on_white(as_seen(image), most_pixels)
        except Exception as error:
            raise JobError("invalid_job", f"image {number} is damaged ({error!s:.100})") from None


def as_seen(image: Any) -> Any:
    """Return an opened Pillow image in eight bits, and turned as its camera says."""
    from PIL import ExifTags, ImageOps

    # Without the file's EXIF block, which Pillow would write again and fail on one odd tag.
    seen = _in_eight_bits(image) if image.mode.startswith(("I", "F")) else image.copy()
    seen.info = {key: value for key, value in seen.info.items() if key == "transparency"}
    with contextlib.suppress(Exception):  # The pixels are whole even if that block is not.
        turn = ExifTags.Base.Orientation
        seen.getexif()[turn] = image.getexif()[turn]
        ImageOps.exif_transpose(seen, in_place=True)
    return seen


def _in_eight_bits(image: Any) -> Any:
    """Pillow would clip the levels. A file does not say how many of its bits are in use."""
    from PIL import ExifTags, ImageOps

    levels = image if image.mode == "F" else image.convert("I").convert("F")
    brightest = levels.getextrema()[1]
    white = next((top for top in (1, 255, 4095, 65535) if brightest <= top), brightest)
    grey = levels.point(lambda level: level * (255 / white) + 0.5).convert("L")
    grey.info = {}
    is_negative = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    return ImageOps.invert(grey) if is_negative else grey


def on_white(image: Any, most_pixels: float) -> Any:
    """Return a Pillow image in RGB, with at most this area and with white where it was clear."""
    from PIL import Image

    image = image.convert("RGBA")
    # It is the area that is limited, since a till roll is long and its letters must stay legible.
    scale = min(1, math.sqrt(most_pixels / (image.width * image.height)))
    image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
