"""Which source files there are, and which back ends can run them."""

import posixpath

from kernelfarm.model.backend_spec import Trait
from kernelfarm.model.backends import REGISTRY, UPGRADE

BACKENDS = tuple(REGISTRY)
LANGUAGES = [language for spec in REGISTRY.values() for language in spec.languages]
_COMPILERS = {name: each for spec in REGISTRY.values() for name, each in spec.compilers.items()}

BACKEND_OF_LANGUAGE = {language.name: spec.name for spec in REGISTRY.values() for language in spec.languages}
LANGUAGE_OF_SUFFIX = {suffix: each.name for each in LANGUAGES for suffix in each.suffixes.split()}
# LLVM IR is for the CPU unless its triple begins with one of these.
LANGUAGE_OF_ARCHITECTURE = {each.architecture: each.name for each in LANGUAGES if each.architecture}
LANGUAGE_OF_COMPILER = {name: language for name, (language, _) in _COMPILERS.items()}

# A source that is only the name of a built-in kernel, and the language that the builder writes it in.
GENERATED = "generated"
WRITTEN_IN = {spec.name: spec.generated_in for spec in REGISTRY.values() if spec.generated_in}
# It runs on every back end that has `python_arrays`, in an environment that a worker offers.
PYTHON, PYTHON_SUFFIX = "python", ".py"
PYTHON_BACKENDS = tuple(spec.name for spec in REGISTRY.values() if spec.python_arrays)

FROM_TVM = {each.name for each in LANGUAGES if Trait.FROM_TVM in each.traits}
BINARY = {each.name for each in LANGUAGES if Trait.BINARY in each.traits}
PREPROCESSED = {each.name for each in LANGUAGES if Trait.PREPROCESSED in each.traits}
EMITTED_ON_DEMAND = {each.name for each in LANGUAGES if Trait.EMITTED_ON_DEMAND in each.traits}
BUILT_BY_DRIVER = {each.name for each in LANGUAGES if each.module is None}
# Files of the languages in one of these sets can be built into one binary.
BUILT_TOGETHER = [{"c", "c++"}, *({each.name} for each in LANGUAGES if Trait.LINKABLE in each.traits)]
# A symbol that begins so is a variable that holds an entry's address, which reaches even a static function.
ENTRY_POINTER = "kf_entry_"
# The symbol at the start of a C or C++ binary's code. A crash's address is told as an offset from it.
CODE_START = "kf_code_start"

# What to install where no worker has a language or a compiler.
REMEDIES = {GENERATED: UPGRADE} | {each.name: each.remedy for each in LANGUAGES if each.remedy}
REMEDIES |= {name: remedy for name, (_, remedy) in _COMPILERS.items()}


def language_of(path: str) -> str | None:
    """A suffix may be in any case, but .C is C++, as it is to compilers."""
    suffix = posixpath.splitext(path)[1]
    return LANGUAGE_OF_SUFFIX.get(suffix) or LANGUAGE_OF_SUFFIX.get(suffix.lower())


def is_header(path: str) -> bool:
    return path.lower().endswith((".h", ".hh", ".hpp", ".cuh"))


def cuda_machine(major_release: int) -> str:
    """Name what a CUDA driver can load: cubins from its own release of the toolkit, and from older ones."""
    return f"a CUDA {major_release} driver"
