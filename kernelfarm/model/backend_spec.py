"""What the farm has to know of a back end without loading its compiler or its driver."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import NamedTuple, TypeAlias

Attribute: TypeAlias = bool | int | str | tuple[str, ...]
# Each attribute's default, or its type where it has none.
Attributes: TypeAlias = Mapping[str, Attribute | type]


class Trait(Flag):
    NONE = 0
    BINARY = auto()
    PREPROCESSED = auto()
    # Several of its files can be built into one binary.
    LINKABLE = auto()
    # The compiler emits templates and static functions only on demand, so a build must know its entries.
    EMITTED_ON_DEMAND = auto()
    # It is what TVM has exported. Its entries are called on the host, with tensors.
    FROM_TVM = auto()


class Language(NamedTuple):
    name: str
    # With spaces between them. A language of LLVM IR has none, and is known by `architecture`, its triple's first part.
    suffixes: str
    # The builder's module, where ".x" is in `compilers`. With None, only the driver compiles it, in a device server.
    module: str | None
    # What to install where no worker can build it.
    remedy: str
    traits: Trait = Trait.NONE
    architecture: str = ""


class SandboxNeeds(NamedTuple):
    """What its driver and compilers use beyond the system's own files. Each is a list with spaces between the items."""

    # Environment variables. A * stands for any text.
    variables: str = ""
    # Those of the variables that hold paths to read, with colons between them.
    search_paths: str = ""
    files: str = ""
    # How its names in /dev begin.
    devices: str = ""
    # VARIABLE=DEFAULT, for each compiler that reads its parts from beside its bin folder.
    programs: str = ""


@dataclass(frozen=True, kw_only=True)
class BackendSpec:
    name: str
    languages: tuple[Language, ...]
    # What a launch's `compiler` may name, each with its language and what to install.
    compilers: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # The language that built-in operators are generated in, if it runs them.
    generated_in: str = ""
    # The device server's module, where ".x" is in `backends`, and what to do when that module finds no device.
    device_module: str
    remedy: str
    # What a device server needs for --sanitize. Empty if no sanitizer serves the back end.
    sanitizer_remedy: str = ""
    # Among views of equal hardware, the lowest is chosen.
    preference: int = 100
    # Default: the back end's name.
    target_kind: str = ""
    attributes: Attributes = field(default_factory=dict)
    sandbox: SandboxNeeds = field(default_factory=SandboxNeeds)
    # Set for its driver. "{cores}" stands for the number of cores that the server may use.
    environment: Mapping[str, str] = field(default_factory=dict)
    # The variable that lists the cards that its driver shows, if the driver hides all the others.
    visible_devices: str = ""
    # Without a grid, a launch is a call on the host, which takes `parallel` and `libs`.
    has_grid: bool = True
    # The one of `compilers` that builds host code too. A launch with no grid is then a call to a host function.
    host_compiler: str = ""
    # Whose arrays a Python launch gets, unless it uses torch. Empty if the back end runs no Python.
    python_arrays: str = ""
    # Which of shared_bytes, spec, cooperative and cluster reach it.
    launch_keys: tuple[str, ...] = ()
    # The entry of a launch that names none, or that names one that the binary lacks.
    default_entry: str | None = None
    takes_local_memory: bool = False
    takes_null_pointers: bool = False
    # A vector of three is passed as one of four.
    pads_vectors: bool = False
    # Buffers come first, as bindings. Scalars follow as push constants, whose sizes leave out any padding at the end.
    has_push_constants: bool = False
    # What to do about a parameter of a type that can't be passed.
    parameter_remedy: str = "Have the kernel take a buffer or a plain value there."


def gpu_limits(threads: int, shared_bytes: int, warp: int) -> Attributes:
    """Return the attributes that the verifier holds a grid to."""
    return {
        "max_num_threads": threads,
        "max_threads_per_block": threads,
        "max_shared_memory_per_block": shared_bytes,
        "thread_warp_size": warp,
        **{f"max_{extent}_size_{axis}": int for extent in ("block", "grid") for axis in "xyz"},
    }
