"""Temporary changes to how a framework behaves."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import Any

# Takes one of torch's functions, its arguments and its keywords, and returns what the caller is to get.
Interceptor = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


@contextlib.contextmanager
def replacing(owner: object, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    setattr(owner, name, wrap(original := getattr(owner, name)))
    try:
        yield
    finally:
        setattr(owner, name, original)


def intercepting_torch(interceptor: Interceptor) -> contextlib.AbstractContextManager[object]:
    def handle(
        _mode: object, function: Any, _types: object, arguments: tuple[Any, ...] = (), keywords: Any = None
    ) -> Any:
        return interceptor(function, arguments, dict(keywords or {}))

    base = importlib.import_module("torch.overrides").TorchFunctionMode
    mode: contextlib.AbstractContextManager[object] = type("Interception", (base,), {"__torch_function__": handle})()
    return mode


def around(method: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method that calls `wrapper` with its owner, the old method and the arguments."""
    return lambda owner, *arguments: wrapper(owner, method, *arguments)
