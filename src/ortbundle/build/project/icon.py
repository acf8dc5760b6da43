"""Read the picture that the setting `icon` names, and turn it into a Windows icon."""

import io
import struct
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from ortbundle.diagnostics.findings import BadInput
from ortbundle.native.binary.pe_resources import iter_icon_images

if TYPE_CHECKING:
    from PIL.Image import Image

#: The sizes that Windows asks for. The last is the largest that an .ico file can hold.
_SIDES = (16, 24, 32, 48, 64, 256)
_LONGEST_SIDE = 4096
_ADVICE = "give a PNG, best a square one of 256 pixels or more, or an .ico file"


def make_ico(path: Path) -> bytes:
    """Return an .ico file as it is, and convert any other picture. The content tells which."""
    picture = read_picture(path)
    if picture.format == "ICO":
        return path.read_bytes()
    side = min(max(*picture.size, _SIDES[0]), _SIDES[-1])
    sizes = [(each, each) for each in _SIDES if each < side] + [(side, side)]
    ico = io.BytesIO()
    make_square(picture, side).save(ico, "ICO", sizes=sizes)
    return ico.getvalue()


def read_picture(path: Path) -> "Image":
    """Return the decoded picture, which for an .ico file is its largest."""
    from PIL import Image, UnidentifiedImageError

    try:
        # Pillow warns of a huge picture, which is refused here, and of wrong sizes in an .ico file.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with path.open("rb") as file:
                picture = Image.open(file)
                if max(picture.size) > _LONGEST_SIDE:
                    raise ValueError(f"it is more than {_LONGEST_SIDE} pixels wide or high")
                picture.load()
        if picture.format == "ICO":
            # Pillow reads only the largest image, so the others may still be cut short.
            list(iter_icon_images(path.read_bytes()))
    except UnidentifiedImageError:
        raise BadInput(f"the icon {path} is not a picture that can be read; {_ADVICE}") from None
    except (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise BadInput(f"the icon {path} cannot be used: {cause}; {_ADVICE}") from error
    return picture


def make_square(picture: "Image", side: int) -> "Image":
    """Scale the picture to fit the square, and leave the rest of the square transparent."""
    from PIL import Image, ImageOps

    if picture.mode.startswith("I"):
        # Pillow would clip 16-bit grey to white, instead of scaling it.
        picture = picture.convert("I").point(lambda value: value / 256)
    scale = side / max(picture.size)
    width, height = (max(1, round(length * scale)) for length in picture.size)
    scaled = picture.convert("RGBA").resize((width, height), Image.Resampling.LANCZOS)
    return ImageOps.pad(scaled, (side, side), color=(0, 0, 0, 0))
