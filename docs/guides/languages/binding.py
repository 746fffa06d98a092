"""Calls any library of `halograd compile --shared` on NumPy arrays. The structures are those of halograd/runtime.h."""

import ctypes as c
import os
from typing import Any

import numpy as np

Array = Any  # a NumPy array
Path = str | os.PathLike[str]
# In the order of halograd_type. NumPy has no bf16, so that is passed as its bits.
TYPES = ("bool", "uint8", "int8", "int32", "uint32", "int64", "float16", "uint16", "float32", "float64")


class Tensor(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("type", c.c_int),
        ("rank", c.c_int),
        ("shape", c.POINTER(c.c_int64)),
        ("batched", c.c_int),
        ("role", c.c_int),
    )


class Argument(c.Structure):
    _fields_ = (("tensor", Tensor), ("named_axes", c.POINTER(c.c_int64)))


class Axis(c.Structure):
    _fields_ = (("name", c.c_char_p), ("capacity", c.c_int64))


class Entry(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("batch", c.c_int64),
        ("input_count", c.c_int),
        ("inputs", c.POINTER(Argument)),
        ("output_count", c.c_int),
        ("outputs", c.POINTER(Argument)),
        ("axis_count", c.c_int),
        ("axes", c.POINTER(Axis)),
    )


class Options(c.Structure):
    _fields_ = (
        ("threads", c.c_int),
        ("seed", c.c_uint64),
        ("blocks", c.c_void_p * 3),
        ("device", c.c_int),
        ("stream", c.c_void_p),
        ("plain_launches", c.c_int),
        ("ranks", c.c_void_p),
        ("weights_file", c.c_char_p),
        ("pool", c.c_void_p * 2),
    )


def axes_of(argument: Argument, entry: Entry) -> list[tuple[int | None, int]]:
    """Each axis is a factor times the length of a named axis, of the batch (-1) or of nothing (None)."""
    axes: list[tuple[int | None, int]] = []
    for axis, size in enumerate(argument.tensor.shape[: argument.tensor.rank]):
        if axis == 0 and argument.tensor.batched:
            axes.append((-1, size // entry.batch))
        elif (named := argument.named_axes[axis]) >= 0:
            axes.append((named, size // entry.axes[named].capacity))
        else:
            axes.append((None, size))
    return axes


def addresses(arrays: list[Array]) -> Any:
    return (c.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


class Model:
    """An instance of the library `name`, which is in the file at `path`."""

    def __init__(self, path: Path, name: str, threads: int = 0, seed: int = 0) -> None:
        self.lib = c.CDLL(os.path.abspath(path))
        self.lib.halograd_error.restype = c.c_char_p
        self.lib.halograd_find_entry.restype = c.POINTER(Entry)
        self.handle = c.c_void_p()
        self.check(self.lib[name + "_create"](c.byref(Options(threads, seed)), c.byref(self.handle)))

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.lib.halograd_destroy(self.handle)
        self.handle = c.c_void_p()

    def check(self, status: int) -> None:
        if status < 0:
            raise RuntimeError(self.lib.halograd_error(self.handle).decode(errors="replace"))

    def entry(self, name: str) -> Entry:
        found: Any = self.lib.halograd_find_entry(self.handle, name.encode())
        if not found:  # the call's error lists the names that there are
            self.check(self.lib.halograd_call(self.handle, name.encode(), None, c.c_int64(), None, None))
        entry: Entry = found.contents
        return entry

    def describe(self, name: str) -> str:
        entry = self.entry(name)
        sides = [
            ", ".join(f"{t.name.decode()}: {TYPES[t.type]}{t.shape[: t.rank]}" for t in (one.tensor for one in side))
            for side in (entry.inputs[: entry.input_count], entry.outputs[: entry.output_count])
        ]
        return f"{name}({sides[0]}) -> {sides[1]}"

    def call(self, name: str, /, **given: Array) -> dict[str, Array]:
        """Returns the outputs by name, or nothing if the step skipped the batch. The library cannot see how large an
        array is, so shapes are checked here."""
        entry = self.entry(name)
        if set(given) != {one.tensor.name.decode() for one in entry.inputs[: entry.input_count]}:
            raise TypeError(f"the arguments do not fit {self.describe(name)}")
        lengths: dict[int | None, int] = {None: 1}
        inputs = []
        for one in entry.inputs[: entry.input_count]:
            array, axes = np.asarray(given[one.tensor.name.decode()]), axes_of(one, entry)
            wanted = [
                lengths.setdefault(key, size // factor) * factor
                for (key, factor), size in zip(axes, array.shape, strict=False)
            ]
            inputs.append(array.astype(TYPES[one.tensor.type], order="C", copy=False))
            if array.ndim != len(axes) or list(array.shape) != wanted:
                raise ValueError(f"'{one.tensor.name.decode()}' has the shape {array.shape} in {self.describe(name)}")
            if TYPES[one.tensor.type] == "uint16" and array.dtype != np.uint16:
                raise TypeError(f"'{one.tensor.name.decode()}' is bf16, so give its bits as uint16")
            if inputs[-1].dtype.kind != "f" and not np.array_equal(inputs[-1], array):
                raise ValueError(f"'{one.tensor.name.decode()}' has values that do not fit {inputs[-1].dtype}")
        examples = c.c_int64(lengths.setdefault(-1, entry.batch))
        named = [lengths.setdefault(i, entry.axes[i].capacity) for i in range(entry.axis_count)]
        outputs = {
            one.tensor.name.decode(): np.empty([lengths[k] * n for k, n in axes_of(one, entry)], TYPES[one.tensor.type])
            for one in entry.outputs[: entry.output_count]
        }
        arguments = addresses(inputs), examples, (c.c_int64 * len(named))(*named), addresses([*outputs.values()])
        self.check(status := self.lib.halograd_call(self.handle, name.encode(), *arguments))
        return outputs if status == 0 else {}

    def save(self, path: Path) -> None:
        self.check(self.lib.halograd_save(self.handle, os.fsencode(path)))

    def load(self, path: Path) -> None:
        self.check(self.lib.halograd_load(self.handle, os.fsencode(path)))
