import jax
import numpy as np

from resflax.data.augment import augment

IMAGE = np.arange(1, 61, dtype=np.uint8).reshape(5, 6, 2)
BATCH = np.stack([IMAGE] * 600)


def outcomes(seed=0, crop=0, flip=False, cutout=0):
    images = augment(jax.random.key(seed), BATCH, crop=crop, flip=flip, cutout=cutout)
    assert (images.shape, images.dtype) == (BATCH.shape, np.uint8)
    return [image.tobytes() for image in np.asarray(images)]


def test_crop_gives_every_shift_and_nothing_else():
    padded = np.pad(IMAGE, [(2, 2), (2, 2), (0, 0)])
    assert set(outcomes(crop=2)) == {padded[i : i + 5, j : j + 6].tobytes() for i, j in np.ndindex(5, 5)}


def test_flip_mirrors_about_half():
    images = outcomes(flip=True)
    assert set(images) == {IMAGE.tobytes(), IMAGE[:, ::-1].tobytes()}
    assert 250 < images.count(IMAGE.tobytes()) < 350


def test_cutout_paints_a_square_around_any_pixel():
    def painted(i, j):
        image = IMAGE.copy()
        image[max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2] = IMAGE.mean(axis=(0, 1))
        return image.tobytes()

    assert set(outcomes(cutout=3)) == {painted(i, j) for i, j in np.ndindex(5, 6)}


def test_the_key_alone_decides():
    every = {"crop": 1, "flip": True, "cutout": 2}
    assert outcomes(1, **every) == outcomes(1, **every) != outcomes(2, **every)
    assert set(outcomes()) == {IMAGE.tobytes()}
