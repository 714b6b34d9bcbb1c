"""Files of vectors and of ground truths. HDF5 is left out, since its parser is h5py's."""

import struct

import numpy as np
from python_harness import instrumented, main, saved

with instrumented():
    from farseal.vectors import data_set, endings, files

NAMES = [f"file{ending}" for ending in (endings.NPY, *endings.VECS, *endings.BIN, ".ibin")]


def vectors(data):
    """The first byte picks the name, and the second how many bytes of index are wanted."""
    if len(data) < 2:
        return
    path = saved(NAMES[data[0] % len(NAMES)], data[2:])
    if data[0] >= 128 or path.suffix == ".ibin":
        ids = files.read_truth(path, 1 + data[1] % 3, 100)
        assert ids.shape == (1 + data[1] % 3, 10)
        assert ids.max() < 100
        return
    base = data_set.Base.of(path, 1 + data[1] ** 2)
    stream = b"".join(base.stream())
    components = np.frombuffer(stream[8:], "<f4" if base.format == "fbin" else "u1")
    assert struct.unpack_from("<II", stream) == (base.vectors, base.dimension)
    assert 0 < components.size == base.vectors * base.dimension <= len(data)
    assert np.isfinite(components).all()


main(vectors)
