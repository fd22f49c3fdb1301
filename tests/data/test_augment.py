import jax
import numpy as np
import pytest
import scipy.stats

from resflax.data.augment import augment, cutmix, mixup, random_resized_crop, shrink, symmetric_beta, warp
from tests.helpers import assert_close, configured

IMAGE = np.arange(1, 61, dtype=np.uint8).reshape(5, 6, 2)
BATCH = np.stack([IMAGE] * 600)


def augmented(seed=0, epoch=0, indices=None, batch=BATCH, **settings):
    config = configured(None, *(f"augment.{key}={value}" for key, value in settings.items()))
    indices = np.arange(len(batch)) if indices is None else indices
    return np.asarray(augment(config.augment, jax.random.key(seed), batch, indices, epoch))


def outcomes(seed=0, **settings):
    images = augmented(seed, **settings)
    assert (images.shape, images.dtype) == (BATCH.shape, np.uint8)
    return [image.tobytes() for image in np.asarray(images)]


@pytest.mark.parametrize("reflect", [False, True])
def test_crop_gives_every_shift_and_nothing_else(reflect):
    padded = np.pad(IMAGE, [(2, 2), (2, 2), (0, 0)], "reflect" if reflect else "constant")
    assert set(outcomes(crop=2, reflect=reflect)) == {
        padded[i : i + 5, j : j + 6].tobytes() for i, j in np.ndindex(5, 5)
    }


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


def test_alternating_flips_follow_the_image_and_the_epoch_and_not_the_batch():
    def mirrored(**where):
        return np.array([image != IMAGE.tobytes() for image in outcomes(flip="alternate", **where)])

    first = mirrored()
    assert 250 < first.sum() < 350
    assert np.array_equal(mirrored(epoch=1, seed=1), ~first)
    assert np.array_equal(mirrored(epoch=2, indices=np.arange(600)[::-1]), first[::-1])


def test_warp_turns_and_scales_about_the_centre():
    square = IMAGE[:, :5]
    assert_close(warp(square, np.pi / 2, 1.0, False), np.rot90(square), 1e-4)
    assert_close(warp(square, 0.0, 2.0, False)[::2, ::2], square[1:4, 1:4], 1e-4)
    assert_close(warp(square, 0.0, 0.5, False), np.pad(square[::2, ::2], [(1, 1), (1, 1), (0, 0)]), 1e-4)


def test_rotation_spans_the_angles_asked_for():
    ramp = np.broadcast_to(20 * np.arange(9, dtype=np.uint8)[:, None], (600, 9, 9, 1))
    turned = augmented(batch=ramp, rotate=20)[..., 0]
    angles = np.degrees(np.arctan2(turned[:, 5, 4] - turned[:, 4, 4], turned[:, 4, 5] - turned[:, 4, 4]))
    assert (angles.min(), angles.max()) == pytest.approx((-20, 20), abs=0.5)


@pytest.mark.parametrize(("setting", "axes"), [("brightness", None), ("contrast", (0, 1, 2)), ("saturation", 2)])
def test_colour_jitter_scales_the_distance_from_black_the_mean_or_grey(setting, axes):
    image = IMAGE + 100
    centre = 0 if axes is None else image.mean(axis=axes, keepdims=True)
    factors = (augmented(batch=BATCH + 100, **{setting: 0.2}) - centre) / (image - centre)
    assert np.ptp(factors, axis=(1, 2, 3)).max() < 1e-3
    assert (factors.min(), factors.max()) == pytest.approx((0.8, 1.2), abs=0.01)
    assert augmented(batch=BATCH * 4, **{setting: 0.9}).max() <= 255


def test_mixup_blends_by_the_share_that_it_returns():
    images, shares = jax.vmap(lambda key: mixup(key, IMAGE, IMAGE[::-1], 1.0))(jax.random.split(jax.random.key(0), 500))
    assert_close(images[0], float(shares[0]) * IMAGE + (1 - float(shares[0])) * IMAGE[::-1], 1e-5)
    assert (shares.min(), shares.mean(), shares.max()) == pytest.approx((0.5, 0.75, 1), abs=0.02)


def test_shrinking_by_half_averages_neighbours():
    assert_close(shrink(BATCH[:1, :4], 0.5)[0], IMAGE[:4].reshape(2, 2, 3, 2, 2).mean(axis=(1, 3)), 1e-5)


@pytest.mark.parametrize("alpha", [0.05, 0.2, 1, 8])
def test_mixing_shares_follow_the_beta_distribution(alpha):
    draws = jax.vmap(lambda key: symmetric_beta(key, alpha))(jax.random.split(jax.random.key(0), 20_000))
    for point in (0.01, 0.2, 0.45, 0.7, 0.99):
        assert np.mean(draws < point) == pytest.approx(scipy.stats.beta.cdf(point, alpha, alpha), abs=0.012)


def test_cutmix_pastes_one_box_and_returns_the_share_that_is_left():
    keys, ones = jax.random.split(jax.random.key(0), 300), np.ones((2, 16, 12, 1), np.uint8)
    images, shares = jax.device_get(jax.jit(jax.vmap(lambda key: cutmix(key, ones, 0 * ones, 1.0)))(keys))
    np.testing.assert_allclose(images.mean(axis=(1, 2, 3, 4)), shares, atol=1e-6)
    pasted = images[:, 0, :, :, 0] == 0
    assert (pasted == pasted.any(axis=2, keepdims=True) & pasted.any(axis=1, keepdims=True)).all()
    assert shares.min() < 0.3 < 0.6 < shares.mean() < 0.75


def test_a_resized_crop_shows_a_box_of_the_allowed_area_and_shape():
    """Each pixel holds its own row and column, so the result tells which box it came from."""
    places = np.broadcast_to(np.indices((64, 64), np.uint8).transpose(1, 2, 0), (400, 64, 64, 2))
    crops = np.asarray(jax.jit(lambda: random_resized_crop(jax.random.key(0), places, 0.25))())
    heights, widths = (crops[:, 48, 48] - crops[:, 16, 16]).T / 32
    assert 0.249 < (heights * widths).min() < 0.27 < 0.9 < (heights * widths).max() < 1.001
    assert 0.749 < (heights / widths).min() < 0.77 < 1.3 < (heights / widths).max() < 1.334
    assert np.all(np.ptp(crops[:, 32, 32], axis=0) > 20)
