"""Reading a safetensors file into memory that JAX can use on a CPU without another copy."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from tsr_jax.errors import InputError
from tsr_jax.files import is_remote

ALIGNMENT = 64  # XLA copies an array whose address is no multiple of this
LENGTH_BYTES = 8  # a file starts with its header's length


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        if is_remote(path):
            return safetensors.numpy.load(path.read_bytes())
        # Opening checks the header against the file.
        with safetensors.safe_open(path, "numpy") as checked:
            names = checked.offset_keys()
            if all(checked.get_slice(name).get_dtype() == "F32" for name in names):
                return _read_aligned(path, names)
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path}: is damaged, or not a safetensors file ({error})") from error


def _read_aligned(path: Path, names: list[str]) -> dict[str, np.ndarray]:
    """Float32 tensors, named in the order in which they lie. The library's reader would cost a model's size again."""
    # One large block, which NumPy asks the kernel to back with huge pages.
    block = np.empty(path.stat().st_size + ALIGNMENT * len(names), np.uint8)
    tensors = {}
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(LENGTH_BYTES), "little")))
        for name in names:
            start, stop = header[name]["data_offsets"]
            block = block[-block.ctypes.data % ALIGNMENT :]
            content, block = np.split(block, [stop - start])
            file.readinto(content.data)
            tensors[name] = content.view("<f4").reshape(header[name]["shape"])
    return tensors
