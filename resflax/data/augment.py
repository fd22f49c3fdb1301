"""Augmentation, as pure functions of a random key. Each image of a batch gets its own draw."""

import jax
import jax.numpy as jnp
from jax import lax

from resflax.ops.arrays import Images


def augment(key: jax.Array, images: Images, *, crop: int, flip: bool, cutout: int) -> Images:
    crop_key, flip_key, cutout_key = jax.random.split(key, 3)
    if crop:
        images = random_crop(crop_key, images, crop)
    if flip:
        images = random_flip(flip_key, images)
    if cutout:
        images = random_cutout(cutout_key, images, cutout)
    return images


def random_crop(key: jax.Array, images: Images, margin: int) -> Images:
    """Pad each side with `margin` black pixels, and cut out an image of the original size."""
    padded = jnp.pad(images, ((0, 0), (margin, margin), (margin, margin), (0, 0)))
    tops, lefts = jax.random.randint(key, (2, len(images)), 0, 2 * margin + 1)

    def cut(image: jax.Array, top: jax.Array, left: jax.Array) -> jax.Array:
        return lax.dynamic_slice(image, (top, left, jnp.zeros_like(top)), images.shape[1:])

    return jax.vmap(cut)(padded, tops, lefts)


def random_flip(key: jax.Array, images: Images) -> Images:
    """Mirror about half of the images from left to right."""
    return jnp.where(jax.random.bernoulli(key, shape=(len(images), 1, 1, 1)), images[:, :, ::-1], images)


def random_cutout(key: jax.Array, images: Images, size: int) -> Images:
    """Paint a square of side `size`, centred on any pixel, in the image's mean colour (DeVries and Taylor 2017)."""

    def band(key: jax.Array, length: int) -> jax.Array:
        start = jax.random.randint(key, (len(images), 1), 0, length) - size // 2
        offset = jnp.arange(length)[None] - start
        return (offset >= 0) & (offset < size)

    rows, cols = map(band, jax.random.split(key), images.shape[1:3])
    colour = images.astype(jnp.float32).mean(axis=(1, 2), keepdims=True).round().astype(images.dtype)
    return jnp.where(rows[:, :, None, None] & cols[:, None, :, None], colour, images)
