"""A CuPy for the test driver. An array wraps NumPy's, but can't be mixed with those or be turned into one unasked."""

import ctypes
import functools
import types

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


@functools.cache
def _driver():
    cuda, card, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
    cuda.cuInit(0), cuda.cuDeviceGet(ctypes.byref(card), 0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), card)
    cuda.cuCtxSetCurrent(context)
    return cuda


class _Pointer:
    def __init__(self, ptr, owner):
        self.ptr, self.owner = ptr, owner

    def __add__(self, offset):
        return _Pointer(self.ptr + offset, self.owner)


def _inner(item, may_be_hosts=False):
    if isinstance(item, tuple | list):
        return type(item)(_inner(each, may_be_hosts) for each in item)
    if isinstance(item, np.ndarray) and not may_be_hosts:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return item._values if isinstance(item, ndarray) else item


def _outer(item):
    if isinstance(item, tuple):
        return tuple(map(_outer, item))
    if not isinstance(item, np.ndarray | np.generic):
        return item
    made = object.__new__(ndarray)
    made._values = np.asarray(item)
    return made


def _wrapped(function):
    return lambda *items, **named: _outer(function(*_inner(items), **{key: _inner(it) for key, it in named.items()}))


class ndarray(NDArrayOperatorsMixin):  # noqa: N801
    def __init__(self, shape, dtype, memptr, strides=None):
        memory = (ctypes.c_uint8 * (1 << 40)).from_address(memptr.ptr - (1 << 39))
        memory.owner = memptr.owner
        self._values = np.ndarray(shape, dtype, memory, 1 << 39, strides)

    @property
    def data(self):
        return _Pointer(self._values.ctypes.data, self._values)

    def get(self, out=None):
        if out is None:
            return self._values.copy()
        out[...] = self._values
        return out

    def set(self, values):
        self._values[...] = values

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *items, **named):
        return _wrapped(getattr(ufunc, method))(*items, **named)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._values, name)
        return _wrapped(found) if isinstance(found, types.BuiltinMethodType) else _outer(found)

    def __getitem__(self, index):
        return _outer(self._values[_inner(index, may_be_hosts=True)])

    def __setitem__(self, index, value):
        self._values[_inner(index, may_be_hosts=True)] = _inner(value)

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self._values)

    def __int__(self):
        return int(self._values)

    def __float__(self):
        return float(self._values)

    def __index__(self):
        return self._values.__index__()


def asarray(values):
    if described := getattr(values, "__cuda_array_interface__", None):
        return ndarray(described["shape"], described["typestr"], _Pointer(described["data"][0], None))
    return values if isinstance(values, ndarray) else _outer(np.array(values))


def __getattr__(name):
    found = getattr(np, name)
    return found if isinstance(found, type) or not callable(found) else _wrapped(found)


def get_default_memory_pool():
    return types.SimpleNamespace(free_all_blocks=lambda: None)


class _Event:
    def __init__(self):
        _driver().cuEventCreate(ctypes.byref(handle := ctypes.c_void_p()), 0)
        self.handle = handle

    def record(self):
        _driver().cuEventRecord(self.handle, None)


def _elapsed_ms(start, end):
    ms = ctypes.c_float()
    assert not _driver().cuEventElapsedTime_v2(ctypes.byref(ms), start.handle, end.handle)
    return ms.value


_card = types.SimpleNamespace(synchronize=lambda: _driver().cuCtxSynchronize())
cuda = types.SimpleNamespace(Device=lambda _: _card, Event=_Event, get_elapsed_time=_elapsed_ms)
random = types.SimpleNamespace(
    **{name: _wrapped(getattr(np.random, name)) for name in dir(np.random) if callable(getattr(np.random, name))}
)
