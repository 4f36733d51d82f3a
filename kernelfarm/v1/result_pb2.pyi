from kernelfarm.v1 import codes_pb2 as _codes_pb2
from kernelfarm.v1 import job_pb2 as _job_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STATUS_UNSPECIFIED: _ClassVar[Status]
    STATUS_OK: _ClassVar[Status]
    STATUS_INVALID: _ClassVar[Status]
    STATUS_COMPILE_ERROR: _ClassVar[Status]
    STATUS_WRONG_ANSWER: _ClassVar[Status]
    STATUS_MEMORY_ERROR: _ClassVar[Status]
    STATUS_CRASHED: _ClassVar[Status]
    STATUS_TIMEOUT: _ClassVar[Status]
    STATUS_NO_DEVICE: _ClassVar[Status]
    STATUS_CANCELLED: _ClassVar[Status]
    STATUS_LOST: _ClassVar[Status]

class Phase(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PHASE_UNSPECIFIED: _ClassVar[Phase]
    PHASE_BUILDING: _ClassVar[Phase]
    PHASE_PREPARING: _ClassVar[Phase]
    PHASE_LOADING: _ClassVar[Phase]
    PHASE_FIRST_LAUNCH: _ClassVar[Phase]
    PHASE_SAMPLING: _ClassVar[Phase]
    PHASE_FRESH_LAUNCH: _ClassVar[Phase]
    PHASE_REPLICATE: _ClassVar[Phase]
    PHASE_CHECKING: _ClassVar[Phase]
    PHASE_UNLOADING: _ClassVar[Phase]
    PHASE_PROFILING: _ClassVar[Phase]

class ComparedSide(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    COMPARED_SIDE_UNSPECIFIED: _ClassVar[ComparedSide]
    COMPARED_SIDE_A: _ClassVar[ComparedSide]
    COMPARED_SIDE_B: _ClassVar[ComparedSide]

class Bound(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    BOUND_UNSPECIFIED: _ClassVar[Bound]
    BOUND_BANDWIDTH: _ClassVar[Bound]
    BOUND_ARITHMETIC: _ClassVar[Bound]
    BOUND_LATENCY: _ClassVar[Bound]
    BOUND_UNKNOWN: _ClassVar[Bound]

class Verdict(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    VERDICT_UNSPECIFIED: _ClassVar[Verdict]
    VERDICT_SLOWER: _ClassVar[Verdict]
    VERDICT_FASTER: _ClassVar[Verdict]
    VERDICT_SAME: _ClassVar[Verdict]
    VERDICT_INCONCLUSIVE: _ClassVar[Verdict]
    VERDICT_FIXED: _ClassVar[Verdict]

class DeviceKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DEVICE_KIND_UNSPECIFIED: _ClassVar[DeviceKind]
    DEVICE_KIND_CPU: _ClassVar[DeviceKind]
    DEVICE_KIND_GPU: _ClassVar[DeviceKind]
    DEVICE_KIND_SIMULATOR: _ClassVar[DeviceKind]

class DeviceState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DEVICE_STATE_UNSPECIFIED: _ClassVar[DeviceState]
    DEVICE_STATE_IDLE: _ClassVar[DeviceState]
    DEVICE_STATE_BUSY: _ClassVar[DeviceState]
    DEVICE_STATE_WITHDRAWN: _ClassVar[DeviceState]
    DEVICE_STATE_DRAINING: _ClassVar[DeviceState]

class OccupancyLimit(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OCCUPANCY_LIMIT_UNSPECIFIED: _ClassVar[OccupancyLimit]
    OCCUPANCY_LIMIT_REGISTERS: _ClassVar[OccupancyLimit]
    OCCUPANCY_LIMIT_SHARED_MEMORY: _ClassVar[OccupancyLimit]
    OCCUPANCY_LIMIT_BLOCK_SIZE: _ClassVar[OccupancyLimit]
    OCCUPANCY_LIMIT_GRID: _ClassVar[OccupancyLimit]
    OCCUPANCY_LIMIT_THREADS: _ClassVar[OccupancyLimit]

class Timer(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TIMER_UNSPECIFIED: _ClassVar[Timer]
    TIMER_DEVICE: _ClassVar[Timer]
    TIMER_HOST: _ClassVar[Timer]
    TIMER_CUPTI: _ClassVar[Timer]

class StopReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STOP_REASON_UNSPECIFIED: _ClassVar[StopReason]
    STOP_REASON_CONVERGED: _ClassVar[StopReason]
    STOP_REASON_BUDGET: _ClassVar[StopReason]
    STOP_REASON_FIXED: _ClassVar[StopReason]
STATUS_UNSPECIFIED: Status
STATUS_OK: Status
STATUS_INVALID: Status
STATUS_COMPILE_ERROR: Status
STATUS_WRONG_ANSWER: Status
STATUS_MEMORY_ERROR: Status
STATUS_CRASHED: Status
STATUS_TIMEOUT: Status
STATUS_NO_DEVICE: Status
STATUS_CANCELLED: Status
STATUS_LOST: Status
PHASE_UNSPECIFIED: Phase
PHASE_BUILDING: Phase
PHASE_PREPARING: Phase
PHASE_LOADING: Phase
PHASE_FIRST_LAUNCH: Phase
PHASE_SAMPLING: Phase
PHASE_FRESH_LAUNCH: Phase
PHASE_REPLICATE: Phase
PHASE_CHECKING: Phase
PHASE_UNLOADING: Phase
PHASE_PROFILING: Phase
COMPARED_SIDE_UNSPECIFIED: ComparedSide
COMPARED_SIDE_A: ComparedSide
COMPARED_SIDE_B: ComparedSide
BOUND_UNSPECIFIED: Bound
BOUND_BANDWIDTH: Bound
BOUND_ARITHMETIC: Bound
BOUND_LATENCY: Bound
BOUND_UNKNOWN: Bound
VERDICT_UNSPECIFIED: Verdict
VERDICT_SLOWER: Verdict
VERDICT_FASTER: Verdict
VERDICT_SAME: Verdict
VERDICT_INCONCLUSIVE: Verdict
VERDICT_FIXED: Verdict
DEVICE_KIND_UNSPECIFIED: DeviceKind
DEVICE_KIND_CPU: DeviceKind
DEVICE_KIND_GPU: DeviceKind
DEVICE_KIND_SIMULATOR: DeviceKind
DEVICE_STATE_UNSPECIFIED: DeviceState
DEVICE_STATE_IDLE: DeviceState
DEVICE_STATE_BUSY: DeviceState
DEVICE_STATE_WITHDRAWN: DeviceState
DEVICE_STATE_DRAINING: DeviceState
OCCUPANCY_LIMIT_UNSPECIFIED: OccupancyLimit
OCCUPANCY_LIMIT_REGISTERS: OccupancyLimit
OCCUPANCY_LIMIT_SHARED_MEMORY: OccupancyLimit
OCCUPANCY_LIMIT_BLOCK_SIZE: OccupancyLimit
OCCUPANCY_LIMIT_GRID: OccupancyLimit
OCCUPANCY_LIMIT_THREADS: OccupancyLimit
TIMER_UNSPECIFIED: Timer
TIMER_DEVICE: Timer
TIMER_HOST: Timer
TIMER_CUPTI: Timer
STOP_REASON_UNSPECIFIED: StopReason
STOP_REASON_CONVERGED: StopReason
STOP_REASON_BUDGET: StopReason
STOP_REASON_FIXED: StopReason

class Cause(_message.Message):
    __slots__ = ("code", "side", "phase")
    CODE_FIELD_NUMBER: _ClassVar[int]
    SIDE_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    code: _codes_pb2.Code
    side: ComparedSide
    phase: Phase
    def __init__(self, code: _Optional[_Union[_codes_pb2.Code, str]] = ..., side: _Optional[_Union[ComparedSide, str]] = ..., phase: _Optional[_Union[Phase, str]] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("job", "name", "case", "sizes", "defines", "flops", "bytes", "status", "message", "checked", "warnings", "attempts", "device", "build", "timing", "lease", "arrays", "versus", "absent", "cause", "warning_causes", "check", "provenance", "varied", "pool", "host_files", "sketches", "profile", "artifacts", "energy", "command", "solution", "origins")
    JOB_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    CASE_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    DEFINES_FIELD_NUMBER: _ClassVar[int]
    FLOPS_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    CHECKED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    BUILD_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    ARRAYS_FIELD_NUMBER: _ClassVar[int]
    VERSUS_FIELD_NUMBER: _ClassVar[int]
    ABSENT_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    WARNING_CAUSES_FIELD_NUMBER: _ClassVar[int]
    CHECK_FIELD_NUMBER: _ClassVar[int]
    PROVENANCE_FIELD_NUMBER: _ClassVar[int]
    VARIED_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    HOST_FILES_FIELD_NUMBER: _ClassVar[int]
    SKETCHES_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    ARTIFACTS_FIELD_NUMBER: _ClassVar[int]
    ENERGY_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    SOLUTION_FIELD_NUMBER: _ClassVar[int]
    ORIGINS_FIELD_NUMBER: _ClassVar[int]
    job: str
    name: str
    case: str
    sizes: _containers.RepeatedCompositeFieldContainer[_job_pb2.Size]
    defines: _containers.RepeatedCompositeFieldContainer[_job_pb2.Define]
    flops: float
    bytes: float
    status: Status
    message: str
    checked: bool
    warnings: _containers.RepeatedScalarFieldContainer[str]
    attempts: int
    device: Device
    build: Build
    timing: Timing
    lease: Lease
    arrays: str
    versus: Versus
    absent: _job_pb2.Model
    cause: Cause
    warning_causes: _containers.RepeatedCompositeFieldContainer[Cause]
    check: Accuracy
    provenance: _job_pb2.Provenance
    varied: _containers.RepeatedScalarFieldContainer[str]
    pool: str
    host_files: _containers.RepeatedCompositeFieldContainer[_job_pb2.File]
    sketches: _containers.RepeatedCompositeFieldContainer[Sketch]
    profile: Profile
    artifacts: _containers.RepeatedCompositeFieldContainer[_job_pb2.File]
    energy: Energy
    command: CommandEnd
    solution: _job_pb2.Solution
    origins: _containers.RepeatedCompositeFieldContainer[Origin]
    def __init__(self, job: _Optional[str] = ..., name: _Optional[str] = ..., case: _Optional[str] = ..., sizes: _Optional[_Iterable[_Union[_job_pb2.Size, _Mapping]]] = ..., defines: _Optional[_Iterable[_Union[_job_pb2.Define, _Mapping]]] = ..., flops: _Optional[float] = ..., bytes: _Optional[float] = ..., status: _Optional[_Union[Status, str]] = ..., message: _Optional[str] = ..., checked: bool = ..., warnings: _Optional[_Iterable[str]] = ..., attempts: _Optional[int] = ..., device: _Optional[_Union[Device, _Mapping]] = ..., build: _Optional[_Union[Build, _Mapping]] = ..., timing: _Optional[_Union[Timing, _Mapping]] = ..., lease: _Optional[_Union[Lease, _Mapping]] = ..., arrays: _Optional[str] = ..., versus: _Optional[_Union[Versus, _Mapping]] = ..., absent: _Optional[_Union[_job_pb2.Model, _Mapping]] = ..., cause: _Optional[_Union[Cause, _Mapping]] = ..., warning_causes: _Optional[_Iterable[_Union[Cause, _Mapping]]] = ..., check: _Optional[_Union[Accuracy, _Mapping]] = ..., provenance: _Optional[_Union[_job_pb2.Provenance, _Mapping]] = ..., varied: _Optional[_Iterable[str]] = ..., pool: _Optional[str] = ..., host_files: _Optional[_Iterable[_Union[_job_pb2.File, _Mapping]]] = ..., sketches: _Optional[_Iterable[_Union[Sketch, _Mapping]]] = ..., profile: _Optional[_Union[Profile, _Mapping]] = ..., artifacts: _Optional[_Iterable[_Union[_job_pb2.File, _Mapping]]] = ..., energy: _Optional[_Union[Energy, _Mapping]] = ..., command: _Optional[_Union[CommandEnd, _Mapping]] = ..., solution: _Optional[_Union[_job_pb2.Solution, _Mapping]] = ..., origins: _Optional[_Iterable[_Union[Origin, _Mapping]]] = ...) -> None: ...

class Origin(_message.Message):
    __slots__ = ("file", "entry")
    FILE_FIELD_NUMBER: _ClassVar[int]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    file: str
    entry: str
    def __init__(self, file: _Optional[str] = ..., entry: _Optional[str] = ...) -> None: ...

class CommandEnd(_message.Message):
    __slots__ = ("exit_status", "files", "devices")
    EXIT_STATUS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    exit_status: int
    files: _containers.RepeatedCompositeFieldContainer[_job_pb2.TreeFile]
    devices: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, exit_status: _Optional[int] = ..., files: _Optional[_Iterable[_Union[_job_pb2.TreeFile, _Mapping]]] = ..., devices: _Optional[_Iterable[str]] = ...) -> None: ...

class Printed(_message.Message):
    __slots__ = ("stream", "offset", "data")
    STREAM_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    stream: int
    offset: int
    data: bytes
    def __init__(self, stream: _Optional[int] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class Energy(_message.Message):
    __slots__ = ("joules", "watts", "meter")
    JOULES_FIELD_NUMBER: _ClassVar[int]
    WATTS_FIELD_NUMBER: _ClassVar[int]
    METER_FIELD_NUMBER: _ClassVar[int]
    joules: float
    watts: float
    meter: str
    def __init__(self, joules: _Optional[float] = ..., watts: _Optional[float] = ..., meter: _Optional[str] = ...) -> None: ...

class Profile(_message.Message):
    __slots__ = ("bound", "reason", "tool", "advice", "launches", "lines", "metrics", "occupancy", "occupancy_limit", "remarks", "notes")
    BOUND_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    LAUNCHES_FIELD_NUMBER: _ClassVar[int]
    LINES_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    OCCUPANCY_FIELD_NUMBER: _ClassVar[int]
    OCCUPANCY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    REMARKS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    bound: Bound
    reason: str
    tool: str
    advice: _containers.RepeatedCompositeFieldContainer[Advice]
    launches: _containers.RepeatedCompositeFieldContainer[LaunchProfile]
    lines: _containers.RepeatedCompositeFieldContainer[HotLine]
    metrics: _containers.RepeatedCompositeFieldContainer[Metric]
    occupancy: float
    occupancy_limit: OccupancyLimit
    remarks: _containers.RepeatedCompositeFieldContainer[Remark]
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, bound: _Optional[_Union[Bound, str]] = ..., reason: _Optional[str] = ..., tool: _Optional[str] = ..., advice: _Optional[_Iterable[_Union[Advice, _Mapping]]] = ..., launches: _Optional[_Iterable[_Union[LaunchProfile, _Mapping]]] = ..., lines: _Optional[_Iterable[_Union[HotLine, _Mapping]]] = ..., metrics: _Optional[_Iterable[_Union[Metric, _Mapping]]] = ..., occupancy: _Optional[float] = ..., occupancy_limit: _Optional[_Union[OccupancyLimit, str]] = ..., remarks: _Optional[_Iterable[_Union[Remark, _Mapping]]] = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...

class Advice(_message.Message):
    __slots__ = ("topic", "text", "place", "gain")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    GAIN_FIELD_NUMBER: _ClassVar[int]
    topic: str
    text: str
    place: str
    gain: float
    def __init__(self, topic: _Optional[str] = ..., text: _Optional[str] = ..., place: _Optional[str] = ..., gain: _Optional[float] = ...) -> None: ...

class LaunchProfile(_message.Message):
    __slots__ = ("entry", "share", "blocks", "resources")
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    entry: str
    share: float
    blocks: int
    resources: Resources
    def __init__(self, entry: _Optional[str] = ..., share: _Optional[float] = ..., blocks: _Optional[int] = ..., resources: _Optional[_Union[Resources, _Mapping]] = ...) -> None: ...

class HotLine(_message.Message):
    __slots__ = ("place", "share")
    PLACE_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    place: str
    share: float
    def __init__(self, place: _Optional[str] = ..., share: _Optional[float] = ...) -> None: ...

class Metric(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: float
    def __init__(self, name: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...

class Remark(_message.Message):
    __slots__ = ("place", "vectorised", "text")
    PLACE_FIELD_NUMBER: _ClassVar[int]
    VECTORISED_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    place: str
    vectorised: bool
    text: str
    def __init__(self, place: _Optional[str] = ..., vectorised: bool = ..., text: _Optional[str] = ...) -> None: ...

class Sketch(_message.Message):
    __slots__ = ("output", "question", "sums", "slack", "unwritten", "elements")
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    QUESTION_FIELD_NUMBER: _ClassVar[int]
    SUMS_FIELD_NUMBER: _ClassVar[int]
    SLACK_FIELD_NUMBER: _ClassVar[int]
    UNWRITTEN_FIELD_NUMBER: _ClassVar[int]
    ELEMENTS_FIELD_NUMBER: _ClassVar[int]
    output: str
    question: int
    sums: _containers.RepeatedScalarFieldContainer[float]
    slack: _containers.RepeatedScalarFieldContainer[float]
    unwritten: _containers.RepeatedScalarFieldContainer[int]
    elements: int
    def __init__(self, output: _Optional[str] = ..., question: _Optional[int] = ..., sums: _Optional[_Iterable[float]] = ..., slack: _Optional[_Iterable[float]] = ..., unwritten: _Optional[_Iterable[int]] = ..., elements: _Optional[int] = ...) -> None: ...

class Accuracy(_message.Message):
    __slots__ = ("max_abs_error", "max_rel_error")
    MAX_ABS_ERROR_FIELD_NUMBER: _ClassVar[int]
    MAX_REL_ERROR_FIELD_NUMBER: _ClassVar[int]
    max_abs_error: float
    max_rel_error: float
    def __init__(self, max_abs_error: _Optional[float] = ..., max_rel_error: _Optional[float] = ...) -> None: ...

class Versus(_message.Message):
    __slots__ = ("verdict", "ratio", "ci", "ratios", "margin", "alpha", "family", "baseline", "unchanged", "stored", "waiver", "most_slowdown", "remedy", "skipped", "a_failure")
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    RATIO_FIELD_NUMBER: _ClassVar[int]
    CI_FIELD_NUMBER: _ClassVar[int]
    RATIOS_FIELD_NUMBER: _ClassVar[int]
    MARGIN_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    FAMILY_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    UNCHANGED_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    WAIVER_FIELD_NUMBER: _ClassVar[int]
    MOST_SLOWDOWN_FIELD_NUMBER: _ClassVar[int]
    REMEDY_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    A_FAILURE_FIELD_NUMBER: _ClassVar[int]
    verdict: Verdict
    ratio: float
    ci: _containers.RepeatedScalarFieldContainer[float]
    ratios: _containers.RepeatedScalarFieldContainer[float]
    margin: float
    alpha: float
    family: int
    baseline: Side
    unchanged: bool
    stored: _job_pb2.Sighting
    waiver: _job_pb2.Waiver
    most_slowdown: float
    remedy: str
    skipped: bool
    a_failure: str
    def __init__(self, verdict: _Optional[_Union[Verdict, str]] = ..., ratio: _Optional[float] = ..., ci: _Optional[_Iterable[float]] = ..., ratios: _Optional[_Iterable[float]] = ..., margin: _Optional[float] = ..., alpha: _Optional[float] = ..., family: _Optional[int] = ..., baseline: _Optional[_Union[Side, _Mapping]] = ..., unchanged: bool = ..., stored: _Optional[_Union[_job_pb2.Sighting, _Mapping]] = ..., waiver: _Optional[_Union[_job_pb2.Waiver, str]] = ..., most_slowdown: _Optional[float] = ..., remedy: _Optional[str] = ..., skipped: bool = ..., a_failure: _Optional[str] = ...) -> None: ...

class Side(_message.Message):
    __slots__ = ("name", "defines", "build", "timing")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DEFINES_FIELD_NUMBER: _ClassVar[int]
    BUILD_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    name: str
    defines: _containers.RepeatedCompositeFieldContainer[_job_pb2.Define]
    build: Build
    timing: Timing
    def __init__(self, name: _Optional[str] = ..., defines: _Optional[_Iterable[_Union[_job_pb2.Define, _Mapping]]] = ..., build: _Optional[_Union[Build, _Mapping]] = ..., timing: _Optional[_Union[Timing, _Mapping]] = ...) -> None: ...

class Device(_message.Message):
    __slots__ = ("id", "server", "backend", "name", "driver", "target", "kind", "physical", "labels", "compute_units", "memory_bytes", "max_buffer_bytes", "state", "problem", "peak_gflop_per_s", "peak_gb_per_s", "sandbox", "sanitizer", "profiler")
    ID_FIELD_NUMBER: _ClassVar[int]
    SERVER_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    DRIVER_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    PHYSICAL_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_UNITS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_BUFFER_BYTES_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    PEAK_GFLOP_PER_S_FIELD_NUMBER: _ClassVar[int]
    PEAK_GB_PER_S_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    SANITIZER_FIELD_NUMBER: _ClassVar[int]
    PROFILER_FIELD_NUMBER: _ClassVar[int]
    id: str
    server: str
    backend: str
    name: str
    driver: str
    target: str
    kind: DeviceKind
    physical: str
    labels: _containers.RepeatedCompositeFieldContainer[Label]
    compute_units: int
    memory_bytes: int
    max_buffer_bytes: int
    state: DeviceState
    problem: str
    peak_gflop_per_s: float
    peak_gb_per_s: float
    sandbox: str
    sanitizer: str
    profiler: str
    def __init__(self, id: _Optional[str] = ..., server: _Optional[str] = ..., backend: _Optional[str] = ..., name: _Optional[str] = ..., driver: _Optional[str] = ..., target: _Optional[str] = ..., kind: _Optional[_Union[DeviceKind, str]] = ..., physical: _Optional[str] = ..., labels: _Optional[_Iterable[_Union[Label, _Mapping]]] = ..., compute_units: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., max_buffer_bytes: _Optional[int] = ..., state: _Optional[_Union[DeviceState, str]] = ..., problem: _Optional[str] = ..., peak_gflop_per_s: _Optional[float] = ..., peak_gb_per_s: _Optional[float] = ..., sandbox: _Optional[str] = ..., sanitizer: _Optional[str] = ..., profiler: _Optional[str] = ...) -> None: ...

class Label(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: str
    def __init__(self, name: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...

class Build(_message.Message):
    __slots__ = ("cached", "target", "compiler", "artifacts", "resources", "log", "files", "defines", "host_files")
    CACHED_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    COMPILER_FIELD_NUMBER: _ClassVar[int]
    ARTIFACTS_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    DEFINES_FIELD_NUMBER: _ClassVar[int]
    HOST_FILES_FIELD_NUMBER: _ClassVar[int]
    cached: bool
    target: str
    compiler: str
    artifacts: _containers.RepeatedCompositeFieldContainer[_job_pb2.File]
    resources: Resources
    log: str
    files: _containers.RepeatedScalarFieldContainer[str]
    defines: _containers.RepeatedCompositeFieldContainer[_job_pb2.Define]
    host_files: _containers.RepeatedCompositeFieldContainer[_job_pb2.File]
    def __init__(self, cached: bool = ..., target: _Optional[str] = ..., compiler: _Optional[str] = ..., artifacts: _Optional[_Iterable[_Union[_job_pb2.File, _Mapping]]] = ..., resources: _Optional[_Union[Resources, _Mapping]] = ..., log: _Optional[str] = ..., files: _Optional[_Iterable[str]] = ..., defines: _Optional[_Iterable[_Union[_job_pb2.Define, _Mapping]]] = ..., host_files: _Optional[_Iterable[_Union[_job_pb2.File, _Mapping]]] = ...) -> None: ...

class Resources(_message.Message):
    __slots__ = ("shared_bytes", "registers", "spilled_bytes", "occupancy", "occupancy_limit")
    SHARED_BYTES_FIELD_NUMBER: _ClassVar[int]
    REGISTERS_FIELD_NUMBER: _ClassVar[int]
    SPILLED_BYTES_FIELD_NUMBER: _ClassVar[int]
    OCCUPANCY_FIELD_NUMBER: _ClassVar[int]
    OCCUPANCY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    shared_bytes: int
    registers: int
    spilled_bytes: int
    occupancy: float
    occupancy_limit: OccupancyLimit
    def __init__(self, shared_bytes: _Optional[int] = ..., registers: _Optional[int] = ..., spilled_bytes: _Optional[int] = ..., occupancy: _Optional[float] = ..., occupancy_limit: _Optional[_Union[OccupancyLimit, str]] = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ("median_s", "ci_s", "samples_s", "timer", "cache", "stop", "calls_per_sample", "launches", "conditions", "host_median_s", "input_sets", "outside_median_s")
    MEDIAN_S_FIELD_NUMBER: _ClassVar[int]
    CI_S_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_S_FIELD_NUMBER: _ClassVar[int]
    TIMER_FIELD_NUMBER: _ClassVar[int]
    CACHE_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    CALLS_PER_SAMPLE_FIELD_NUMBER: _ClassVar[int]
    LAUNCHES_FIELD_NUMBER: _ClassVar[int]
    CONDITIONS_FIELD_NUMBER: _ClassVar[int]
    HOST_MEDIAN_S_FIELD_NUMBER: _ClassVar[int]
    INPUT_SETS_FIELD_NUMBER: _ClassVar[int]
    OUTSIDE_MEDIAN_S_FIELD_NUMBER: _ClassVar[int]
    median_s: float
    ci_s: _containers.RepeatedScalarFieldContainer[float]
    samples_s: _containers.RepeatedScalarFieldContainer[float]
    timer: Timer
    cache: _job_pb2.CacheMode
    stop: StopReason
    calls_per_sample: int
    launches: _containers.RepeatedCompositeFieldContainer[LaunchTiming]
    conditions: _containers.RepeatedCompositeFieldContainer[_job_pb2.Size]
    host_median_s: float
    input_sets: int
    outside_median_s: float
    def __init__(self, median_s: _Optional[float] = ..., ci_s: _Optional[_Iterable[float]] = ..., samples_s: _Optional[_Iterable[float]] = ..., timer: _Optional[_Union[Timer, str]] = ..., cache: _Optional[_Union[_job_pb2.CacheMode, str]] = ..., stop: _Optional[_Union[StopReason, str]] = ..., calls_per_sample: _Optional[int] = ..., launches: _Optional[_Iterable[_Union[LaunchTiming, _Mapping]]] = ..., conditions: _Optional[_Iterable[_Union[_job_pb2.Size, _Mapping]]] = ..., host_median_s: _Optional[float] = ..., input_sets: _Optional[int] = ..., outside_median_s: _Optional[float] = ...) -> None: ...

class LaunchTiming(_message.Message):
    __slots__ = ("entry", "median_s", "layer", "flops")
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    MEDIAN_S_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    FLOPS_FIELD_NUMBER: _ClassVar[int]
    entry: str
    median_s: float
    layer: str
    flops: float
    def __init__(self, entry: _Optional[str] = ..., median_s: _Optional[float] = ..., layer: _Optional[str] = ..., flops: _Optional[float] = ...) -> None: ...

class Lease(_message.Message):
    __slots__ = ("start", "end")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    start: float
    end: float
    def __init__(self, start: _Optional[float] = ..., end: _Optional[float] = ...) -> None: ...
