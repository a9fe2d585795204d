"""What the model sees of a picture, however it was saved."""

import io
import struct

import numpy as np
import pytest
from PIL import Image

from mlxq import JobError
from mlxq.images import decoded, url_of
from mlxq_documents.pictures import frames_of

LEVELS = np.arange(256, dtype=np.uint8).reshape(8, 32)
LYING = np.rot90(LEVELS)
TURN_RIGHT = struct.pack("<HHII", 274, 3, 1, 6)
RESOLUTION_AS_TEXT = struct.pack("<HHI4s", 282, 2, 3, b"72")


def exif(*tags):
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + b"".join(tags) + bytes(4)


@pytest.mark.parametrize(
    ("levels", "kind", "options"),
    [
        (LEVELS.astype("u2") * 257, "PNG", {}),
        (LEVELS.astype(">u2") * np.array(257, ">u2"), "TIFF", {}),
        (np.round(LEVELS * (4095 / 255)).astype("u2"), "TIFF", {}),
        (LEVELS.astype("i4"), "TIFF", {}),
        (LEVELS.astype("f4") / 255, "TIFF", {}),
        (65535 - LEVELS.astype("u2") * 257, "TIFF", {"tiffinfo": {262: 0}}),  # White is zero.
        (LYING, "TIFF", {"tiffinfo": {274: 6}}),
        (LYING.astype("u2") * 257, "PNG", {"exif": exif(TURN_RIGHT)}),
        (LYING, "PNG", {"exif": exif(TURN_RIGHT, RESOLUTION_AS_TEXT)}),
        (LEVELS, "PNG", {"exif": b"damaged"}),
    ],
)
def test_its_depth_and_its_tags_do_not_change_a_picture(levels, kind, options):
    Image.fromarray(levels).save(file := io.BytesIO(), kind, **options)
    for seen in (decoded(url_of(file.getvalue()), 1, 10_000), *frames_of(file.getvalue())):
        assert np.array_equal(seen.convert("L"), LEVELS)


def test_what_is_clear_in_a_palette_becomes_white():
    Image.new("P", (2, 2)).save(file := io.BytesIO(), "PNG", transparency=0)
    assert decoded(url_of(file.getvalue()), 1, 10_000).getpixel((0, 0)) == (255, 255, 255)


def test_an_image_that_is_neither_a_path_nor_bytes_is_refused():
    with pytest.raises(JobError, match="a path or as a file's bytes, not as Image"):
        url_of(Image.new("L", (1, 1)))
