"""Augmentation, as pure functions of a random key. Each image of a batch gets its own draw.

Pixels run from 0 to 255. They stay uint8 until a function has to blend them, and are float32 from then on.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.ndimage import map_coordinates
from ml_collections import ConfigDict

from resflax.data.boxes import BOX_DRAWS, random_box
from resflax.ops.arrays import Images, PerExample


def augment(settings: ConfigDict, key: jax.Array, images: Images, indices: PerExample, epoch: jax.Array) -> Images:
    """Apply a config's `augment` section, but for mixing, to the training images at `indices` in `epoch`."""
    crop_key, flip_key, cutout_key, warp_key, colour_key = jax.random.split(key, 5)
    if settings.rotate or settings.zoom:
        images = random_warp(warp_key, images, settings.rotate, settings.zoom, settings.reflect)
    if settings.resized_crop:
        images = random_resized_crop(jax.random.fold_in(crop_key, 1), images, settings.resized_crop)
    if settings.crop:
        images = random_crop(crop_key, images, settings.crop, settings.reflect)
    if settings.flip:
        images = (
            alternating_flip(images, indices, epoch) if settings.flip == "alternate" else random_flip(flip_key, images)
        )
    if settings.cutout:
        images = random_cutout(cutout_key, images, settings.cutout)
    if settings.brightness or settings.contrast or settings.saturation:
        images = colour_jitter(colour_key, images, settings.brightness, settings.contrast, settings.saturation)
    return images


def random_crop(key: jax.Array, images: Images, margin: int, reflect: bool = False) -> Images:
    """Pad each side with `margin` pixels, black or reflected, and cut out an image of the original size."""
    tops, lefts = jax.random.randint(key, (2, len(images)), 0, 2 * margin + 1)
    padded = jnp.pad(images, ((0, 0), (margin, margin), (margin, margin), (0, 0)), "reflect" if reflect else "constant")

    def cut(image: jax.Array, top: jax.Array, left: jax.Array) -> jax.Array:
        return lax.dynamic_slice(image, (top, left, jnp.zeros_like(top)), images.shape[1:])

    return jax.vmap(cut)(padded, tops, lefts)


def random_resized_crop(key: jax.Array, images: Images, least_area: float) -> Images:
    """Cut a random box out of each image, and scale it back to the whole size (Szegedy et al. 2015)."""
    sides = jnp.array(images.shape[1:3], jnp.float32)

    def crop(image: jax.Array, draws: jax.Array) -> jax.Array:
        corner, size = random_box(draws, sides, least_area)
        zoom, pixels = sides / size, image.astype(jnp.float32)
        return jax.image.scale_and_translate(pixels, image.shape, (0, 1), zoom, -corner * zoom, "linear", False)

    return jax.vmap(crop)(images, jax.random.uniform(key, (len(images), *BOX_DRAWS)))


def mirror(images: Images, which: PerExample) -> Images:
    return jnp.where(which[:, None, None, None], images[:, :, ::-1], images)


def random_flip(key: jax.Array, images: Images) -> Images:
    """Mirror about half of the images from left to right."""
    return mirror(images, jax.random.bernoulli(key, shape=(len(images),)))


def alternating_flip(images: Images, indices: PerExample, epoch: jax.Array) -> Images:
    """Mirror each image in every other epoch, so that two epochs never show it the same way twice (Jordan 2024)."""
    first = jax.vmap(lambda index: jax.random.bernoulli(jax.random.fold_in(jax.random.key(0), index)))(indices)
    return mirror(images, first ^ (epoch % 2 == 1))


def random_cutout(key: jax.Array, images: Images, size: int) -> Images:
    """Paint a square of side `size`, centred on any pixel, in the image's mean colour (DeVries and Taylor 2017)."""

    def band(key: jax.Array, length: int) -> jax.Array:
        start = jax.random.randint(key, (len(images), 1), 0, length) - size // 2
        offset = jnp.arange(length)[None] - start
        return (offset >= 0) & (offset < size)

    rows, cols = map(band, jax.random.split(key), images.shape[1:3])
    colour = images.astype(jnp.float32).mean(axis=(1, 2), keepdims=True).round().astype(images.dtype)
    return jnp.where(rows[:, :, None, None] & cols[:, None, :, None], colour, images)


def random_warp(key: jax.Array, images: Images, degrees: float, zoom: float, reflect: bool) -> Images:
    """Turn each image by up to `degrees` either way, and enlarge or shrink it by up to the share `zoom`."""
    turn, size = jax.random.uniform(key, (2, len(images)), minval=-1, maxval=1)
    warped = jax.vmap(functools.partial(warp, reflect=reflect))(images, jnp.radians(degrees) * turn, 1 + zoom * size)
    return lax.optimization_barrier(warped)  # Or XLA would warp each image twice, for the two sides of a flip.


def warp(image: jax.Array, angle: jax.Array, size: jax.Array, reflect: bool) -> jax.Array:
    """Turn one image anticlockwise about its centre and scale it, by asking where each new pixel came from."""
    middle_y, middle_x = ((side - 1) / 2 for side in image.shape[:2])
    rows, cols = jnp.indices(image.shape[:2])
    y, x, cos, sin = (rows - middle_y) / size, (cols - middle_x) / size, jnp.cos(angle), jnp.sin(angle)
    source = [middle_y + cos * y + sin * x, middle_x + cos * x - sin * y]
    sample = functools.partial(map_coordinates, coordinates=source, order=1, mode="mirror" if reflect else "constant")
    return jax.vmap(sample, in_axes=2, out_axes=2)(image.astype(jnp.float32))


def colour_jitter(key: jax.Array, images: Images, brightness: float, contrast: float, saturation: float) -> Images:
    """Scale each image's distance from black, from its mean and from grey, by up to the given shares."""
    x = images.astype(jnp.float32)
    bright, stark, vivid = jax.random.uniform(key, (3, len(x), 1, 1, 1), minval=-1, maxval=1)
    if saturation:
        x += saturation * vivid * (x - x.mean(axis=3, keepdims=True))
    if contrast:
        x += contrast * stark * (x - x.mean(axis=(1, 2, 3), keepdims=True))
    return jnp.clip(x * (1 + brightness * bright), 0, 255)


def mixup(key: jax.Array, images: Images, others: Images, alpha: float) -> tuple[Images, jax.Array]:
    """Blend two batches (Zhang et al. 2018), and return the first one's share too. It is always the larger."""
    share = symmetric_beta(key, alpha)
    share = jnp.maximum(share, 1 - share)
    return share * images + (1 - share) * others, share


def cutmix(key: jax.Array, images: Images, others: Images, alpha: float) -> tuple[Images, jax.Array]:
    """Paste one box of `others` into `images` (Yun et al. 2019), and return the share of `images` that is left too."""
    share_key, place_key = jax.random.split(key)
    side, centres = jnp.sqrt(1 - symmetric_beta(share_key, alpha)), jax.random.uniform(place_key, (2,))
    rows, cols = (
        jnp.abs((jnp.arange(length) + 0.5) / length - centre) < side / 2
        for length, centre in zip(images.shape[1:3], centres, strict=True)
    )
    box = rows[:, None] & cols[None, :]
    return jnp.where(box[None, :, :, None], others, images), 1 - box.mean()


def mix(settings: ConfigDict, key: jax.Array, images: Images, others: Images) -> tuple[Images, jax.Array]:
    """Apply mixup or CutMix, as a config's `augment` section asks. With both, each takes half of the batches."""
    if not settings.cutmix:
        return mixup(key, images, others, settings.mixup)
    cut_key, blend_key, choice_key = jax.random.split(key, 3)
    pasted = cutmix(cut_key, images, others, settings.cutmix)
    if not settings.mixup:
        return pasted
    (blended, share), pastes = mixup(blend_key, images, others, settings.mixup), jax.random.bernoulli(choice_key)
    return jnp.where(pastes, pasted[0], blended), jnp.where(pastes, pasted[1], share)


def symmetric_beta(key: jax.Array, alpha: float) -> jax.Array:
    """Draw from Beta(alpha, alpha), between 256 of its quantiles. JAX's own sampler loops, and would stall a GPU."""
    from scipy.special import betaincinv  # Slow to import, and seldom needed.

    quantiles = betaincinv(alpha, alpha, np.linspace(0, 1, 256)).astype(np.float32)
    return map_coordinates(quantiles, [255 * jax.random.uniform(key)], order=1)


def scaled_shape(shape: tuple[int, ...], scale: float) -> tuple[int, ...]:
    """Return the height, width and channels of an image of `shape` at `scale`."""
    return *(max(round(side * scale), 1) for side in shape[:2]), shape[2]


def shrink(images: Images, scale: float) -> Images:
    if scale == 1:
        return images
    shape = len(images), *scaled_shape(images.shape[1:], scale)
    return jax.image.resize(images.astype(jnp.float32), shape, "linear", antialias=False)
