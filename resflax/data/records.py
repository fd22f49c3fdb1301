"""Reads single images, still encoded, from a set that TFDS has prepared. It needs no TensorFlow."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from resflax.data.files.store import stamp
from resflax.errors import UserError
from resflax.runtime.cache import remembered
from resflax.runtime.log import say
from resflax.runtime.threads import CORES, ahead

HEADER, FOOTER = 12, 4
"""A TFRecord has its length and a checksum before it, and another checksum after it."""


@dataclasses.dataclass(frozen=True, eq=False)
class Shards:
    files: list[str]
    image_key: str
    places: np.ndarray
    """Each example's file number, offset and length. In an ArrayRecord file the last two are its index and zero."""

    def __getitem__(self, row: int) -> bytes:
        number, offset, length = self.places[row].tolist()
        if length:
            with Path(self.files[number]).open("rb") as file:
                record = os.pread(file.fileno(), length, offset)
        else:
            (record,) = array_reader(self.files[number]).read([offset])
        return feature(record, self.image_key).bytes_list.value[0]


@functools.lru_cache(256)
def array_reader(file: str) -> Any:
    from array_record.python.array_record_module import ArrayRecordReader

    return ArrayRecordReader(file, options="readahead_buffer_size:0")


def feature(record: bytes, key: str) -> Any:
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example.FromString(record).features.feature[key]


def records_in(file: str) -> Iterator[tuple[int, int, bytes]]:
    """Yield each record of a file, after the two numbers by which `Shards` finds it again."""
    if "array_record" in Path(file).name:
        reader = array_reader(file)
        yield from ((index, 0, reader.read([index])[0]) for index in range(reader.num_records()))
        return
    with Path(file).open("rb") as stream:
        while header := stream.read(HEADER):
            offset, length = stream.tell(), int.from_bytes(header[:8], "little")
            if offset + length + FOOTER > os.fstat(stream.fileno()).st_size:
                raise UserError(f"{file} is cut short. Prepare the set again.")
            yield offset, length, stream.read(length + FOOTER)[:length]


def index_shards(files: list[str], image_key: str, label_key: str) -> tuple[Shards, np.ndarray]:
    """Return the images and their labels. The labels lie among the images, so the first call reads every file."""

    def scan(file: str) -> list[list[int]]:
        if file == files[0]:
            say(f"Reading the labels from {len(files):,} files such as {file}. This happens once.")
        return [[*place, feature(record, label_key).int64_list.value[0]] for *place, record in records_in(file)]

    def index(number: int) -> np.ndarray:
        file = files[number]
        found = np.array(remembered(["records", file, stamp(file), label_key], lambda: scan(file)), np.int64).reshape(
            -1, 3
        )
        return np.column_stack([np.full(len(found), number), found])

    table = np.concatenate([*ahead(index, range(len(files)), CORES)])
    return Shards(files, image_key, table[:, :3]), table[:, 3].astype(np.int32)
