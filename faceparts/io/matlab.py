"""Reads MATLAB files of version 7.3 (HDF5) or earlier."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from faceparts.errors import UserError

_PARSE_ERRORS = (
    OSError,
    ValueError,
    KeyError,
    IndexError,
    TypeError,
    AttributeError,
    MatReadError,
    NotImplementedError,  # a 7.3 header with no HDF5 after it
)


def read_array(path: Path, name: str) -> np.ndarray:
    """Returns the variable `name` as floats."""
    try:
        if not h5py.is_hdf5(path):
            return np.asarray(loadmat(path)[name], float)
        with h5py.File(path) as file:
            return _read_dataset(file[name])
    except _PARSE_ERRORS:
        raise UserError(f"{path} is not a MATLAB file with a variable `{name}`.") from None


def read_structs(path: Path, name: str) -> dict[str, list[np.ndarray]]:
    """Returns each field of a struct array as one array per element, empty if not numeric."""
    try:
        if not h5py.is_hdf5(path):
            structs = loadmat(path)[name].ravel()
            return {field: list(map(_to_floats, structs[field])) for field in structs.dtype.names}
        with h5py.File(path) as file:
            return {field: _read_elements(file, dataset) for field, dataset in file[name].items()}
    except _PARSE_ERRORS:
        raise UserError(f"{path} is not a MATLAB file with a struct array `{name}`.") from None


def _read_elements(file: h5py.File, field: Any) -> list[np.ndarray]:
    if isinstance(field, h5py.Dataset) and h5py.check_ref_dtype(field.dtype):
        return [_read_dataset(file[reference]) for reference in field[()].ravel()]
    return [_read_dataset(field)]  # a scalar struct stores its values directly


def _read_dataset(dataset: Any) -> np.ndarray:
    """HDF5 stores MATLAB's axes reversed, and an empty array's shape instead of its values."""
    if not isinstance(dataset, h5py.Dataset) or dataset.attrs.get("MATLAB_empty"):
        return np.empty(0)
    return _to_floats(np.asarray(dataset[()]).T)


def _to_floats(values: np.ndarray) -> np.ndarray:
    return values.astype(float) if values.dtype.kind in "biuf" else np.empty(0)
