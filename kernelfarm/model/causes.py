"""What a failure or a warning is about, for programs. A message is only for people. See docs/reference/json.md."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Code(StrEnum):
    # These say more about a failure than its status does.
    OUT_OF_MEMORY = auto()
    PERMISSION_DENIED = auto()
    OVERRUN = auto()
    INPUT_CHANGED = auto()
    INTERMITTENT = auto()
    USELESS_CHECK = auto()
    TOOL_FAILED = auto()
    WRONG_SHAPE = auto()
    WRONG_DTYPE = auto()
    UNWRITTEN_OUTPUT = auto()
    LAZY_OUTPUT = auto()
    MISSING_ENTRY = auto()
    NEEDS_GPU = auto()
    # These do so for a solution that `kfarm eval` judges.
    STALE_ANSWER = auto()
    LOW_PRECISION = auto()
    LEFT_RUNNING = auto()
    TAMPERING = auto()
    IMPORTS_REFERENCE = auto()
    UNREADABLE = auto()
    NO_PROBLEM = auto()
    BAD_PROBLEM = auto()
    # These are failures, or warnings once they are accepted.
    WEAKER_CHECK = auto()
    OUTPUTS_DIFFER = auto()
    HOST_FILE_CHANGED = auto()
    # These are warnings.
    UNCHECKED = auto()
    LOSSY_CAST = auto()
    UNUSED_DEFINE = auto()
    PRINTS = auto()
    LEARNS_INPUTS = auto()
    STILL_FALLING = auto()
    DRIFT = auto()
    TIMER_COST = auto()
    TIMER_VALUES_DROPPED = auto()
    BROKEN_TIMER = auto()
    LAUNCH_DELAY = auto()
    OTHER_LOAD = auto()
    THROTTLED = auto()
    SICK_DEVICE = auto()
    NO_ENERGY = auto()
    HIDDEN_TIME = auto()
    UNCONFINED = auto()


class Phase(StrEnum):
    BUILDING = auto()
    PREPARING = auto()
    LOADING = auto()
    FIRST_LAUNCH = auto()
    SAMPLING = auto()
    FRESH_LAUNCH = auto()
    REPLICATE = auto()
    CHECKING = auto()
    UNLOADING = auto()
    PROFILING = auto()


_PHASE_OF_WARNING = {
    Code.UNUSED_DEFINE: Phase.BUILDING,
    Code.LOSSY_CAST: Phase.PREPARING,
    Code.WEAKER_CHECK: Phase.PREPARING,
    Code.HOST_FILE_CHANGED: Phase.LOADING,
    Code.UNCONFINED: Phase.LOADING,
    Code.UNCHECKED: Phase.CHECKING,
    Code.OUTPUTS_DIFFER: Phase.CHECKING,
    Code.NO_ENERGY: Phase.PROFILING,
}


class ComparedSide(StrEnum):
    A = auto()
    B = auto()


@dataclass(frozen=True, slots=True)
class Cause:
    code: Code | None = None
    side: ComparedSide | None = None
    phase: Phase | None = None


@dataclass(frozen=True, slots=True)
class Warned:
    """A reason to doubt a timing."""

    code: Code
    text: str
    side: ComparedSide | None = None

    @property
    def cause(self) -> Cause:
        return Cause(self.code, self.side, _PHASE_OF_WARNING.get(self.code, Phase.SAMPLING))

    @property
    def told(self) -> str:
        return name_side(self.side, self.text)


def name_side(side: ComparedSide | None, message: str) -> str:
    names = {ComparedSide.A: "the old kernel (A)", ComparedSide.B: "the new kernel (B)"}
    return f"{names[side]}: {message}" if side else message


def code_of(error: BaseException | None) -> Code | None:
    """Return the code for an exception, or for one that it was raised in handling."""
    while error:
        if isinstance(error, MemoryError | PermissionError):
            return Code.OUT_OF_MEMORY if isinstance(error, MemoryError) else Code.PERMISSION_DENIED
        error = error.__context__
    return None
