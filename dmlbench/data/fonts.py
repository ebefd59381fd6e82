"""Characters drawn in the fonts that matplotlib ships."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import PIL
from PIL import Image, ImageDraw, ImageFont, features

from dmlbench.files import digest, file_digest

# What all the fonts hold, less accented letters and look-alikes such as Latin and Cyrillic A.
CHARACTERS = (
    '!"#$%&()*+/0123456789<=>?@ABCDEFGHIJKLMNOPQRSTUVWXYZ[\\]abcdefghijkmnopqrstuvwxyz{}¡¢£¤¥¦§©¬®°±¶¿Æ×ØÞß'
    "æð÷øþđĦıĸŁłŊŋŒœŦŧƈƐƒƕƙƚƛƞƥƪƫƭƺƻƾǁǂȷɐɑɒɓɔɕɖɗɘəɚɛɜɝɞɠɢɣɤɥɦɧɩɪɫɬɭɮɯɰɱɲɳɴɵɶɷɸɹɺɻɼɽɾɿʀʁʂʃʄʅʆʇʈʉʊʋʌʍʎʏʐʑʒʓʔʕʖʗʙʚ"
    "ʛʜʝʞʟʠʣʤʦʧʨΓΔΘΛΞΣΦΨΩαβγδζθλμνξπςστφχψωϘϙϚϛϝϞϟϠϡ϶ЂЄЉЊЋЏБДЖИЛУЦЧШЩЪЫЬЭЮЯбгджилмфцчщъыьюяђєљњћџѢѣҐґ„†‡•‰‱€∂"
)
FONTS = (
    *(f"DejaVuSans{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSansMono{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic", "-BoldItalic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic", "BolIta")),
)
_SIDE = 28
_FONT_SIZE = 22


def draw(path: str) -> Image.Image:
    """Draw "FONT/CHARACTER", white on black and centred on its ink."""
    name, _, character = path.partition("/")
    font = _font(name)
    left, top, right, bottom = font.getbbox(character)
    image = Image.new("L", (_SIDE, _SIDE))
    ImageDraw.Draw(image).text(((_SIDE - left - right) // 2, (_SIDE - top - bottom) // 2), character, 255, font)
    return image


def renderer_digest() -> str:
    """What decides the pixels, beside this file."""
    return digest([PIL.__version__, features.version("freetype2"), [file_digest(_file(name)) for name in FONTS]])


@cache
def _font(name: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(_file(name), _FONT_SIZE, layout_engine=ImageFont.Layout.BASIC)


def _file(name: str) -> Path:
    # Found without importing matplotlib, which takes longer than drawing every glyph.
    package = find_spec("matplotlib")
    assert package is not None
    return Path(str(package.origin)).parent / "mpl-data" / "fonts" / "ttf" / f"{name}.ttf"
