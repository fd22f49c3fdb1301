"""Keras with its defaults and `fit`, as ResNet-30 was published. Layers carry resflax's names, for the parity test."""

import importlib
from typing import Any

import keras
from keras import layers

from benchmarks.cases import CLASSES, Case, Runner


def lazar(case: Case, x: Any) -> Any:
    def conv(x: Any, width: int, kernel: int, stride: int, name: str) -> Any:
        return layers.Conv2D(width, kernel, stride, "same", name=name)(x)

    def act(x: Any, name: str) -> Any:
        return layers.BatchNormalization(name=name)(layers.ReLU()(x))

    x = layers.BatchNormalization(name="input_norm")(x)
    x = act(conv(x, case.widths[0], 3, 1, "stem_conv"), "stem_norm")
    names = [f"stage{stage}_block{i + 1}" for stage, count in enumerate(case.blocks, 1) for i in range(count)]
    for name, (width, stride) in zip(names, case.units(), strict=True):
        y = act(conv(x, width, 3, stride, f"{name}.conv1"), f"{name}.norm1")
        y = conv(y, width, 3, 1, f"{name}.conv2")
        x = act(y + (conv(x, width, 1, 2, f"{name}.projection") if stride > 1 else x), f"{name}.norm2")
    return layers.Flatten()(layers.AveragePooling2D(4)(x))


def conv_norm(x: Any, width: int, stride: int = 1) -> Any:
    return layers.BatchNormalization()(layers.Conv2D(width, 3, stride, "same", use_bias=False)(x))


def he(case: Case, x: Any) -> Any:
    x = keras.ops.relu(conv_norm(x / 255, case.widths[0]))
    for width, stride in case.units():
        y = conv_norm(keras.ops.relu(conv_norm(x, width, stride)), width)
        if stride > 1:
            x = keras.ops.pad(x[:, ::2, ::2], [(0, 0), (0, 0), (0, 0), (0, width - x.shape[-1])])
        x = keras.ops.relu(x + y)
    return layers.GlobalAveragePooling2D()(x)


def tutorial(case: Case, x: Any) -> Any:
    x = layers.Conv2D(case.widths[0], 3, activation="tanh", use_bias=False)(x / 255)
    return layers.Dropout(0.5)(layers.Flatten()(x))


def convnet(case: Case, x: Any) -> Any:
    x = x / 255
    for width in case.widths:
        x = layers.MaxPooling2D()(keras.ops.relu(conv_norm(keras.ops.relu(conv_norm(x, width)), width)))
    return layers.Dropout(0.2)(layers.Flatten()(x))


def network(case: Case) -> keras.Model:
    images = keras.Input(case.shape)
    features = {"lazar": lazar, "he": he, "tutorial": tutorial, "convnet": convnet}[case.family](case, images)
    return keras.Model(images, layers.Dense(CLASSES, use_bias=case.family != "tutorial", name="head")(features))


def prepare(case: Case, batches: int) -> Runner:
    config = importlib.import_module("tensorflow").config
    optimizer = {
        "adam": keras.optimizers.Adam(case.rate),
        "adamw": keras.optimizers.AdamW(case.rate),
        "momentum": keras.optimizers.SGD(case.rate, momentum=0.9, weight_decay=1e-4),
        "sgd": keras.optimizers.SGD(case.rate),
    }[case.optimizer]
    model = network(case)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    images, labels = case.data(batches)
    gpu = config.list_physical_devices("GPU")
    return Runner(
        train=lambda: model.fit(images, labels, case.batch, verbose=0),
        infer=lambda: model.evaluate(images, labels, case.batch, verbose=0),
        parameters=sum(weight.numpy().size for weight in model.trainable_weights),
        device_peak_bytes=lambda: config.experimental.get_memory_info("GPU:0")["peak"] if gpu else None,
        libraries=("keras", "tensorflow"),
    )
