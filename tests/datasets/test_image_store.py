import tracemalloc

import numpy as np
import pytest

import grcnn
from grcnn.datasets.image_store import ImageStore
from grcnn.io.images import InMemoryImage, InvalidInput


def create_store(images):
    loaded = []
    return ImageStore(images, lambda index: loaded.append(index) or np.array(images[index].decode())), loaded


@pytest.mark.parametrize(("memory_bytes", "in_memory"), [(210, True), (209, False), (0, False)])
def test_arrays_are_cached_only_if_all_fit(memory_bytes, in_memory):
    store, loaded = create_store([InMemoryImage(np.full((1, width), width, np.uint8), "") for width in range(1, 21)])
    assert store.scan(memory_bytes, measure=np.size) == {index: index + 1 for index in range(20)}
    assert [array.tolist() for array in store.get_arrays(np.array([2, 0]))] == [[[3, 3, 3]], [[1]]]
    assert (store.in_memory, len(loaded)) == (in_memory, 20 if in_memory else 22)


def test_errors_are_collected_by_index_and_raised_on_access():
    store, _ = create_store([InMemoryImage(np.zeros((1, 1)), ""), InvalidInput("b", grcnn.InputError("b: corrupt"))])
    store.scan(1e6)
    assert {index: str(error) for index, error in store.errors.items()} == {1: "b: corrupt"}
    with pytest.raises(grcnn.InputError, match="b: corrupt"):
        store.get_arrays([0, 1])


def test_streaming_keeps_no_pixels():
    store, _ = create_store([InMemoryImage(np.zeros((512, 512), np.uint8), "")] * 100)
    tracemalloc.start()
    store.scan(memory_bytes=1e6)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20 * 512 * 512
