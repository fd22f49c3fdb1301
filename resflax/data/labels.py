"""Turns arrays of labels into class numbers and class names."""

import numpy as np

from resflax.data.dataset import name_some
from resflax.errors import UserError


def as_labels(y: np.ndarray, name: str) -> np.ndarray:
    """Return `labels` as one whole number or one string for each image."""
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise UserError(f"{name} has a NaN or an infinity in row {np.argwhere(~np.isfinite(y))[0, 0]}. Remove it.")
    if y.ndim == 1 and y.dtype.kind in "SU":
        return np.char.decode(y, "utf-8", "backslashreplace") if y.dtype.kind == "S" else y
    if y.ndim not in (1, 2) or y.dtype.kind not in "biuf":
        raise UserError(f"{name} holds {y.dtype} in shape {y.shape}. Save one label for each image, or one-hot rows.")
    if y.ndim == 2:
        one_hot = ((y == 1).sum(axis=1) == 1) & ((y != 0).sum(axis=1) == 1)
        if not one_hot.all():
            raise UserError(f"{name} is not one-hot in row {one_hot.argmin()}. Give each image exactly one class.")
        return y.argmax(axis=1)
    odd = (y < 0) | (y != np.floor(y)) | (y.astype(np.float64) > 2**53)
    if odd.any():
        raise UserError(f"{name} has the label {y[odd][0]} in row {odd.argmax()}. Use whole numbers from 0, or names.")
    return y.astype(np.int64)


def number_classes(
    train: np.ndarray, test: np.ndarray, class_names: np.ndarray | None, test_name: str = "y_test"
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """Number the classes from 0, by the place of each in `class_names`, or else among the sorted training labels."""
    if (train.dtype.kind == "U") != (test.dtype.kind == "U"):
        raise UserError(f"One of y_train and {test_name} holds names and the other numbers. Use the same kind in both.")
    classes = np.unique(train)
    if unseen := [str(label) for label in np.setdiff1d(test, classes)]:
        raise UserError(
            f"{test_name} has {name_some(unseen)}, which y_train lacks. Label both splits alike, and shuffle."
        )
    names = classes
    if class_names is not None:
        names = as_labels(class_names, "class_names")
        classes = names if train.dtype.kind == "U" else np.arange(len(names))
        if unnamed := [str(label) for label in np.setdiff1d(train, classes)]:
            raise UserError(f"class_names has no entry for {name_some(unnamed)}. It must name each class, from 0.")
    order = np.argsort(classes)
    train, test = (order[np.searchsorted(classes, y, sorter=order)].astype(np.int32) for y in (train, test))
    return train, test, tuple(map(str, names))
