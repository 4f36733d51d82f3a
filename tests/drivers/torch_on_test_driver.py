"""Gives torch's CPU build a "cuda" device, for an environment's fork server to import at its start.

A tensor there is really on the host, but is kept apart as a card's would be: it can't be mixed with the host's, or be
seen by NumPy. The context, the events and the waits are the test driver's, and each operation shows there as work.
"""

import contextlib
import ctypes
import functools
import os

import torch
from torch.utils import _device, _pytree

CARD, HOST = torch.device("cuda:0"), torch.device("cpu")
# These may be given tensors of both devices.
_MIXING = ("copy_", "__getitem__", "__setitem__")


@functools.cache
def driver():
    if os.environ["CUDA_VISIBLE_DEVICES"] != "GPU-abababab-abab-abab-abab-abababababab":
        raise RuntimeError("No CUDA GPUs are available")
    cuda, card, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
    cuda.cuInit(0), cuda.cuDeviceGet(ctypes.byref(card), 0)
    if cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), card):
        raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
    cuda.cuCtxSetCurrent(context)
    cuda.touched = ctypes.c_uint64()
    cuda.cuMemAlloc_v2(ctypes.byref(cuda.touched), ctypes.c_size_t(1))
    return cuda


def work():
    driver().cuMemsetD8_v2(driver().touched, 0, ctypes.c_size_t(1))


class Event:
    def __init__(self, enable_timing):
        driver().cuEventCreate(ctypes.byref(handle := ctypes.c_void_p()), 0)
        self.handle = handle

    def record(self):
        driver().cuEventRecord(self.handle, None)

    def elapsed_time(self, end):
        if driver().cuEventElapsedTime_v2(ctypes.byref(ms := ctypes.c_float()), self.handle, end.handle):
            raise RuntimeError("CUDA error: device not ready")
        return ms.value


def tensors_in(tree):
    return [each for each in _pytree.tree_leaves(tree) if isinstance(each, torch.Tensor)]


def is_on_card(tensor):
    return getattr(tensor.untyped_storage(), "is_on_card", False)


def is_card(place):
    return isinstance(place, str | torch.device) and str(place).startswith("cuda")


class Card(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name = dict(keywords or {}), getattr(function, "__name__", "")
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cuda") and is_on_card(arguments[0]):
            return CARD if function.__self__.__name__ == "device" else True
        if function is torch.device:
            return function(*arguments, **keywords)
        given = tensors_in((arguments, keywords))
        was_there = any(map(is_on_card, given))
        if was_there and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if was_there and name not in _MIXING and any(each.ndim and not is_on_card(each) for each in given):
            raise RuntimeError(f"{name}: Expected all tensors to be on the same device")
        places = [each for each in arguments if isinstance(each, str | torch.device)] if name == "to" else []
        place = {"cpu": HOST, "cuda": CARD}.get(name) or keywords.get("device") or next(iter(places), None)
        is_there = is_card(place) if place else is_on_card(arguments[0]) if name in _MIXING else was_there
        if is_there or was_there:
            work()
        if described := getattr(arguments[0], "__cuda_array_interface__", None) if arguments and not given else None:
            memory = (ctypes.c_uint8 * described["shape"][0]).from_address(described["data"][0])
            result = torch.frombuffer(memory, dtype=torch.uint8)
        elif name == "cuda":
            result = arguments[0]
        else:
            keywords |= {"device": HOST} if keywords.get("device") else {}
            result = function(*(HOST if name == "to" and is_card(each) else each for each in arguments), **keywords)
        if place and given and is_there != was_there and name in ("to", "cpu", "cuda", "as_tensor"):
            result = result.clone()
        if is_there or was_there:
            work()
        for each in tensors_in(result) if is_there else ():
            each.untyped_storage().is_on_card = True
        return result


def set_storage(tensor, storage, *layout, original=torch.Tensor.set_):
    """No mode sees this method."""
    storage.is_on_card = is_on_card(tensor)
    return original(tensor, storage, *layout)


torch.Tensor.set_ = set_storage
# torch puts the mode of a default device beneath all others, where the card's wouldn't see what it asks for.
_device.DeviceContext.__enter__ = torch.overrides.TorchFunctionMode.__enter__
_device.DeviceContext.__exit__ = torch.overrides.TorchFunctionMode.__exit__
torch.cuda.Event, torch.cuda.synchronize = Event, lambda: driver().cuCtxSynchronize()
torch.cuda.Stream, torch.cuda.stream = lambda: None, contextlib.nullcontext
Card().__enter__()
