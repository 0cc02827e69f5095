"""Tensors and a header in one file, in the safetensors layout. Nothing in it is ever executed."""

import json
import os
import shutil
import struct
import uuid
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_LENGTH = struct.Struct("<Q")


def write(path: str | os.PathLike[str], header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Replace the file at `path` whole, with its permissions, or leave it as it was."""
    data, layout = bytearray(), {}
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or tensor.dtype not in _CODES:
            raise ValueError(f"{name} cannot be saved: it is not a tensor of real numbers")
        start, own = len(data), bytearray(tensor.nbytes)
        if own:
            torch.frombuffer(own, dtype=tensor.dtype).copy_(tensor.detach().flatten())
        data += own
        layout[name] = {
            "dtype": _CODES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [start, len(data)],
        }
    text = json.dumps(header)
    metadata = {"bayes": text, "crc32": _checksum(text, data)}
    encoded = json.dumps({"__metadata__": metadata, **layout}).encode()
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            with suppress(OSError):  # There may be no old file, and some disks have no modes.
                shutil.copymode(path, partial)
            file.writelines([_LENGTH.pack(len(encoded)), encoded, data])
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    content = memoryview(Path(path).read_bytes())
    try:
        end = _LENGTH.size + _LENGTH.unpack_from(content)[0]
        layout, data = json.loads(bytes(content[_LENGTH.size : end])), content[end:]
        metadata = layout.pop("__metadata__")
        if metadata["crc32"] != _checksum(metadata["bayes"], data):
            raise ValueError("its checksum is wrong")
        return json.loads(metadata["bayes"]), {n: _tensor(data, **at) for n, at in layout.items()}
    except (struct.error, ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"{path} is not a saved posterior, or it is damaged") from error


def _tensor(data: memoryview, dtype: str, shape: list[int], data_offsets: list[int]) -> Tensor:
    own = bytearray(data[slice(*data_offsets)])
    values = torch.frombuffer(own, dtype=_DTYPES[dtype]) if own else torch.empty(0)
    return values.to(_DTYPES[dtype]).view(shape)


def _checksum(text: str, data: bytearray | memoryview) -> str:
    return f"{zlib.crc32(data, zlib.crc32(text.encode())):08x}"
