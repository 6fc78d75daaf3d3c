"""Files that are derived from a photo as people derive them, and look-alikes that each hold something of their own."""

import io

import numpy as np
from pictures import encoded, scene
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

FILTERS = (Image.BILINEAR, Image.BICUBIC, Image.LANCZOS, Image.BOX)


def opened(data):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")


def as_jpeg(picture, quality=90, captured=None, **options):
    exif = Image.Exif()
    if captured:
        exif.get_ifd(0x8769)[36867] = captured
    return encoded(picture, "JPEG", quality=int(quality), exif=exif.tobytes() if captured else b"", **options)


def written_on(picture, text, size, place, alpha=255, outline=0):
    layer = Image.new("RGBA", picture.size)
    ImageDraw.Draw(layer).text(
        place, text, (255, 255, 255, alpha), font_size=size, anchor="mm", stroke_width=outline, stroke_fill="black"
    )
    return Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB")


def captioned(picture, text):
    width, height = picture.size
    return written_on(picture, text, width // 12, (width / 2, 0.87 * height), outline=max(1, width // 240))


def scaled(picture, factor, random):
    return picture.resize([round(factor * length) for length in picture.size], random.choice(FILTERS[:3]))


def cropped(picture, random, least=0.65):
    kept = picture.size * random.uniform(least, 0.92, 2)
    corner = (picture.size - kept) * random.random(2)
    return picture.crop((*corner, *(corner + kept)))


def padded(picture, random):
    colour = random.choice(["black", "white", "gray", "navy"])
    across, down = (np.array(picture.size) * random.uniform(0.03, 0.2)).astype(int).tolist()
    return ImageOps.expand(picture, [(across, 0), (0, down), (across, across)][random.integers(3)], colour)


def noisy(picture, random, deviation):
    noise = random.normal(0, deviation, (*picture.size[::-1], 3))
    return Image.fromarray(np.rint(np.asarray(picture) + noise).clip(0, 255).astype(np.uint8))


EDITS = {
    "saved again": lambda picture, random: picture,
    "reduced": lambda picture, random: scaled(picture, random.uniform(0.45, 0.9), random),
    "enlarged": lambda picture, random: scaled(picture, random.uniform(1.15, 2), random),
    "cropped": cropped,
    "padded": padded,
    "turned": lambda picture, random: picture.transpose(random.integers(7)),
    "rotated": lambda picture, random: picture.rotate(random.uniform(3, 30), Image.BICUBIC, random.random() < 0.5),
    "grey": lambda picture, random: picture.convert("L").convert("RGB"),
    "toned": lambda picture, random: ImageEnhance.Brightness(picture).enhance(random.uniform(0.85, 1.1)),
    "sharpened": lambda picture, random: ImageEnhance.Sharpness(picture).enhance(random.uniform(1.5, 3)),
    "blurred": lambda picture, random: picture.filter(ImageFilter.GaussianBlur(random.uniform(0.5, 1.2))),
    "noisy": lambda picture, random: noisy(picture, random, random.uniform(2, 8)),
    "captioned": lambda picture, random: captioned(picture, "A CAPTION"),
    "watermarked": lambda picture, random: written_on(
        picture, "PREVIEW", picture.width // 7, np.divide(picture.size, 2), alpha=int(random.integers(90, 160))
    ),
}


def saved(picture, random):
    """Return a file in one of the formats and qualities that programs write."""
    draw = random.random()
    if draw < 0.2:
        return encoded(picture, compress_level=1)
    if draw < 0.27:
        return encoded(picture, "WEBP", quality=int(random.integers(70, 95)), method=0)
    return as_jpeg(picture, random.integers(40, 99), subsampling=int(random.choice([0, 2, 2])))


def derived(data, random):
    """Return a file that one to three edits have made from this one, and their names. Some are saved in between."""
    picture, names = opened(data), list(random.choice(list(EDITS), random.choice([1, 1, 2, 3])))
    for name in names[:-1]:
        picture = EDITS[name](picture, random)
        picture = opened(saved(picture, random)) if random.random() < 0.5 else picture
    return saved(EDITS[names[-1]](picture, random), random), names


def _with_thing(picture, random):
    """Paste a small object, in a colour that stands out from its place."""
    picture, side = picture.copy(), max(8, round(picture.width * random.uniform(0.02, 0.1)))
    x, y = (random.uniform(0.1, 0.8, 2) * picture.size).astype(int).tolist()
    behind = np.asarray(picture.crop((x, y, x + side, y + side))).mean(axis=(0, 1))
    colour = behind + np.where(behind.mean() > 128, -1, 1) * random.uniform(40, 110, 3)
    ImageDraw.Draw(picture).ellipse((x, y, x + side, y + side), tuple(colour.clip(0, 255).astype(int)))
    return picture


def _recoloured(picture, random):
    """Give a part another hue at the same brightness."""
    planes = np.array(picture.convert("YCbCr"))
    height, width = planes.shape[:2]
    part = planes[height // 3 : height // 2, width // 3 : width // 2, 1:]
    part[:] = np.clip(part + np.where(part.mean(axis=(0, 1)) > 128, -40, 40), 0, 255)
    return Image.merge("YCbCr", [Image.fromarray(plane) for plane in planes.transpose(2, 0, 1)]).convert("RGB")


def framed(world, left=0.1, top=0.1, share=0.8, size=None):
    """Photograph a square share of the world, at half of its resolution."""
    box = np.array([left, top, left + share, top + share]) * (world.size * 2)
    return world.resize(size or [round(0.4 * length) for length in world.size], Image.LANCZOS, tuple(box))


# Each takes the scene that the original was `framed` from.
LOOK_ALIKES = {
    "something has come": lambda world, random: _with_thing(framed(world), random),
    "another colour": lambda world, random: _recoloured(framed(world), random),
    "a pan": lambda world, random: framed(world, left=0.1 + random.uniform(0.01, 0.09)),
    "a closer shot": lambda world, random: framed(world, 0.25, 0.25, random.uniform(0.4, 0.5)),
    "a dissolve": lambda world, random: Image.blend(
        framed(world), Image.fromarray(scene(random.integers(99), framed(world).size)), random.uniform(0.06, 0.3)
    ),
}
