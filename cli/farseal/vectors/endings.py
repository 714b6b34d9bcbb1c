"""What a file's name says about its layout. It imports no numpy, so that the command starts quickly."""

import re
from pathlib import Path

# Each has the type of its components, as numpy names it.
VECS = {".bvecs": "u1", ".fvecs": "<f4", ".ivecs": "<i4"}
BIN = {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1"}
NPY = ".npy"
HDF5 = (".hdf5", ".h5")
VECTOR_ENDINGS = (*VECS, *BIN, NPY, *HDF5)


def ending_of(path: Path) -> str:
    """big-ann-benchmarks names the start of base.u8bin base.u8bin.crop_nb_1000000."""
    return Path(re.sub(r"(?<=.)\.crop_nb_\d+$", "", path.name.lower())).suffix


def is_hdf5(path: Path | None) -> bool:
    return path is not None and ending_of(path) in HDF5
