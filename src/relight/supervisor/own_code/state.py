"""A checkpoint's state as a bundle of plain files, which any plan can open."""

import io
from typing import Any

import numpy as np

from relight.core import arrays
from relight.core.errors import InputError
from relight.core.plan import Device
from relight.store.bundle import Bundle


def as_bundle(state: dict[str, Any]) -> Bundle:
    if not isinstance(state, dict):
        raise InputError(f"checkpoint: the state must be a dict, not {type(state).__name__}.")
    bundle = Bundle()
    bundle.meta["value"] = _stored(state, bundle, "state")
    return bundle


def from_bundle(bundle: Bundle, device: Device) -> dict[str, Any]:
    """What was on a GPU goes back to one if the plan has one."""
    state: dict[str, Any] = _restored(bundle.meta["value"], bundle, device)
    return state


def _stored(value: Any, bundle: Bundle, where: str) -> Any:
    """JSON's scalars stand for themselves, and all else is a list that starts with its kind."""
    library, name = type(value).__module__.partition(".")[0], str(len(bundle.arrays | bundle.files))
    on_gpu = library in ("cupy", "cupyx", "cudf")
    if isinstance(value, np.generic):
        return ["scalar", _stored(np.asarray(value), bundle, where)]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        pairs = (_stored(pair, bundle, f"{where}[{pair[0]!r}]")[1:] for pair in value.items())
        return ["dict", *pairs]
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return [kind, *(_stored(each, bundle, where) for each in value)]
    if isinstance(value, bytes | bytearray):
        bundle.files[f"{name}.bin"] = bytes(value)
        return ["bytes", f"{name}.bin"]
    if library == "torch" and hasattr(value, "detach"):
        import torch

        raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        described = [str(value.dtype).removeprefix("torch."), list(value.shape), value.is_cuda]
        return ["tensor", _stored(raw, bundle, where), *described]
    if library in ("scipy", "cupyx") and hasattr(value, "tocsr"):
        rows = (value.get() if on_gpu else value).tocsr()
        parts = _stored((rows.data, rows.indices, rows.indptr), bundle, where)
        return ["sparse", parts, list(rows.shape), type(rows).__name__, value.format, on_gpu]
    if library in ("pandas", "cudf") and type(value).__name__ in ("DataFrame", "Series"):
        frame = value.to_pandas() if on_gpu else value
        labels = [frame.name] if frame.ndim == 1 else frame.columns.tolist()
        table = frame.to_frame() if frame.ndim == 1 else frame
        try:
            content = table.set_axis(list(map(str, range(len(labels)))), axis=1).to_parquet()
        except (ValueError, TypeError, NotImplementedError) as error:
            raise InputError(f"checkpoint: {where} cannot be saved as Parquet: {error}") from None
        bundle.files[f"{name}.parquet"] = content
        return ["frame", f"{name}.parquet", _stored(labels, bundle, where), frame.ndim, on_gpu]
    plain = library == "cupy" or type(value) in (np.ndarray, np.memmap)
    if plain and not value.dtype.hasobject:
        bundle.arrays[name] = value.get() if on_gpu else value
        return ["array", name, on_gpu]
    raise InputError(
        f"checkpoint: {where} holds {type(value).__name__}, which would need a pickle. Give "
        "arrays of numbers or text, tensors, frames, bytes and JSON values."
    )


def _restored(stored: Any, bundle: Bundle, device: Device) -> Any:
    def inner(each: Any) -> Any:
        return _restored(each, bundle, device)

    gpu = device == "gpu"
    match stored:
        case ["scalar", array]:
            return inner(array)[()]
        case ["dict", *pairs]:
            return {inner(key): inner(value) for key, value in pairs}
        case ["list", *items]:
            return list(map(inner, items))
        case ["tuple", *items]:
            return tuple(map(inner, items))
        case ["bytes", name]:
            return bundle.files[name]
        case ["array", name, on_gpu]:
            array = bundle.arrays[name]
            return arrays.to_device(array, "gpu") if on_gpu and gpu else array
        case ["tensor", raw, dtype, shape, on_gpu]:
            import torch

            tensor = torch.from_numpy(inner(raw)).view(getattr(torch, dtype)).reshape(shape)
            return tensor.cuda() if on_gpu and gpu else tensor
        case ["sparse", parts, shape, kind, layout, on_gpu]:
            from scipy.sparse import csr_array, csr_matrix

            rows = (csr_array if kind == "csr_array" else csr_matrix)(inner(parts), tuple(shape))
            return (arrays.to_device(rows, "gpu") if on_gpu and gpu else rows).asformat(layout)
        case ["frame", name, labels, dimensions, on_gpu]:
            import pandas as pd

            frame, labels = pd.read_parquet(io.BytesIO(bundle.files[name])), inner(labels)
            if dimensions == 1:
                frame = frame.iloc[:, 0].rename(labels[0])
            else:
                frame.columns = pd.Index(labels)
            if on_gpu and gpu:
                import cudf

                return cudf.from_pandas(frame)
            return frame
    return stored
