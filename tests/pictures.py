"""One picture, saved in the ways that cameras and programs save pictures."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
from PIL import Image

from tests.helpers import photo

# What was done to the upright picture before it was stored under each EXIF orientation.
STORED_AS = {
    **{2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"},
    **{6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"},
}


def encode(image, format, **options):
    image.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


def turned(image, orientation, format="JPEG", endian=">"):
    exif = Image.Exif()
    exif.endian, exif[0x010F], exif[0x0112] = endian, "A phone", orientation
    if orientation in STORED_AS:
        image = image.transpose(Image.Transpose[STORED_AS[orientation]])
    return encode(
        image, format, exif=exif.tobytes(), **({"quality": 98} if format != "TIFF" else {})
    )


def heic(image):
    """Stored on its side, as a phone that is held upright does."""
    exif = Image.Exif()
    exif[0x0112] = 6
    file = pillow_heif.from_pillow(image.transpose(Image.Transpose.ROTATE_90))
    file.save(content := io.BytesIO(), quality=-1, chroma=444, exif=exif.tobytes())
    return content.getvalue()


def png(values, kind, depth, clear=b"", palette=b""):
    """A PNG of any colour type and depth, most of which Pillow cannot write."""

    def chunk(name, content):
        body = name + content
        return struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))

    height, width = values.shape[:2]
    bits = (values.reshape(height, -1, 1) >> np.arange(depth)[::-1] & 1).reshape(height, -1)
    rows = np.pad(np.packbits(bits.astype("uint8"), axis=1), [(0, 0), (1, 0)])
    parts = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, 0),
        b"PLTE": palette,
        b"tRNS": clear,
        b"IDAT": zlib.compress(rows.tobytes()),
    }
    chunks = [chunk(name, content) for name, content in parts.items() if content]
    return b"".join([b"\x89PNG\r\n\x1a\n", *chunks, chunk(b"IEND", b"")])


def png_header(width, height):
    """A tiny file that claims to be a vast picture."""
    small, fields = encode(Image.new("L", (1, 1)), "PNG"), struct.pack(">II", width, height)
    chunk = b"IHDR" + fields + small[24:29]
    return small[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + small[33:]


def variants():
    """name → (file, the RGB picture that it shows)"""
    rgb = photo()
    grey, palette = rgb.convert("L"), rgb.quantize(200)
    clear, on_white = np.array(rgb.convert("RGBA")), np.array(rgb)
    clear[:20, :, 3], on_white[:20] = 0, 255
    keyed = np.where((np.array(palette) == 3)[..., None], 255, np.array(palette.convert("RGB")))
    files = {
        "plain.png": (encode(rgb, "PNG"), rgb),
        "progressive.jpg": (encode(rgb, "JPEG", quality=98, progressive=True), rgb),
        "cmyk.jpg": (encode(rgb.convert("CMYK"), "JPEG", quality=98), rgb),
        "grey.jpg": (encode(grey, "JPEG", quality=98), grey),
        "grey.png": (encode(grey, "PNG"), grey),
        "grey_alpha.png": (encode(grey.convert("LA"), "PNG"), grey),
        "deep.png": (encode(Image.fromarray(np.array(grey).astype("uint16") * 257), "PNG"), grey),
        "bilevel.png": (encode(grey.convert("1"), "PNG"), grey.convert("1")),
        "keyed_bilevel.png": (encode(grey.convert("1"), "PNG", transparency=1), grey.convert("1")),
        "keyed_grey.png": (
            encode(grey, "PNG", transparency=99),
            grey.point(lambda v: 255 if v == 99 else v),
        ),
        "few_colours.png": (encode(rgb.quantize(4), "PNG"), rgb.quantize(4)),
        "palette.png": (encode(palette, "PNG"), palette),
        "keyed.png": (
            encode(palette, "PNG", transparency=3),
            Image.fromarray(keyed.astype("uint8")),
        ),
        "alpha.png": (encode(Image.fromarray(clear), "PNG"), Image.fromarray(on_white)),
        "alpha.webp": (
            encode(Image.fromarray(clear), "WEBP", lossless=True),
            Image.fromarray(on_white),
        ),
        "broken_exif.jpg": (encode(rgb, "JPEG", quality=98, exif=b"Exif\0\0nonsense"), rgb),
        "no_end.jpg": (turned(rgb, 6)[:-2], rgb),
        "trailer.jpg": (encode(rgb, "JPEG", quality=98) + b"a phone's own data", rgb),
        "iphone.heic": (heic(rgb), rgb),
        "palette.bmp": (encode(palette, "BMP"), palette),
        "plain.gif": (encode(palette, "GIF"), palette),
        "plain.tif": (encode(rgb, "TIFF"), rgb),
        "little_endian.jpg": (turned(rgb, 6, endian="<"), rgb),
    }
    files |= {f"turned{i}.jpg": (turned(rgb, i), rgb) for i in range(1, 9)}
    files |= {
        f"turned.{kind.lower()}": (turned(rgb, 6, kind), rgb) for kind in ("PNG", "WEBP", "TIFF")
    }
    return {name: (file, shown.convert("RGB")) for name, (file, shown) in files.items()}
