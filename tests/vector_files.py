"""Writes vectors as other people's tools do, and finds their neighbours with numpy alone."""

import struct

import h5py
import numpy as np

_COMPONENTS = {
    **{".bvecs": "u1", ".fvecs": "<f4", ".ivecs": "<i4"},
    **{".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1", ".ibin": "<i4"},
}


def save(path, rows):
    ending, rows = path.suffix.lower(), np.asanyarray(rows)
    if ending in (".hdf5", ".h5"):
        return save_hdf5(path, train=rows)
    with path.open("wb") as file:
        if ending == ".npy":
            np.save(file, rows)
        elif ending.endswith("bin"):
            file.write(struct.pack("<II", *rows.shape) + rows.astype(_COMPONENTS[ending]).tobytes())
        else:
            file.writelines(
                struct.pack("<i", len(row)) + row.astype(_COMPONENTS[ending]).tobytes() for row in rows
            )
    return path


def save_hdf5(path, distance=None, layout=None, **data_sets):
    with h5py.File(path, "w") as file:
        if distance is not None:
            file.attrs["distance"] = distance
        for name, rows in data_sets.items():
            file.create_dataset(name, data=rows, **(layout or {}))
    return path


def normal(count, dimension, seed):
    """Of many lengths, so that the three metrics disagree."""
    random = np.random.default_rng(seed)
    return (random.normal(size=(count, dimension)) * random.uniform(0.5, 2, (count, 1))).astype(np.float32)


def farness(base, queries, metric):
    """A row for each query. Less is nearer."""
    base, queries = base.astype(float), queries.astype(float)
    if metric == "l2":
        return np.array([((base - query) ** 2).sum(axis=1) for query in queries])
    if metric == "cosine":
        base, queries = (
            rows / np.maximum(np.linalg.norm(rows, axis=1), 1e-300)[:, None] for rows in (base, queries)
        )
    return np.array([-(base * query).sum(axis=1) for query in queries])


def nearest(base, queries, metric="l2", count=10):
    return np.argsort(farness(base, queries, metric), axis=1, kind="stable")[:, :count]
