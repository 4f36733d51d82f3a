from kernelfarm.v1 import access_pb2 as _access_pb2
from kernelfarm.v1 import job_pb2 as _job_pb2
from kernelfarm.v1 import result_pb2 as _result_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Stage(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STAGE_UNSPECIFIED: _ClassVar[Stage]
    STAGE_PLACING: _ClassVar[Stage]
    STAGE_BUILDING: _ClassVar[Stage]
    STAGE_QUEUED: _ClassVar[Stage]
    STAGE_RUNNING: _ClassVar[Stage]
STAGE_UNSPECIFIED: Stage
STAGE_PLACING: Stage
STAGE_BUILDING: Stage
STAGE_QUEUED: Stage
STAGE_RUNNING: Stage

class RunId(_message.Message):
    __slots__ = ("run",)
    RUN_FIELD_NUMBER: _ClassVar[int]
    run: str
    def __init__(self, run: _Optional[str] = ...) -> None: ...

class GetJobsRequest(_message.Message):
    __slots__ = ("run", "positions")
    RUN_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    run: str
    positions: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, run: _Optional[str] = ..., positions: _Optional[_Iterable[int]] = ...) -> None: ...

class Jobs(_message.Message):
    __slots__ = ("jobs", "file_lists")
    JOBS_FIELD_NUMBER: _ClassVar[int]
    FILE_LISTS_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[_job_pb2.Job]
    file_lists: _containers.RepeatedCompositeFieldContainer[_job_pb2.FileList]
    def __init__(self, jobs: _Optional[_Iterable[_Union[_job_pb2.Job, _Mapping]]] = ..., file_lists: _Optional[_Iterable[_Union[_job_pb2.FileList, _Mapping]]] = ...) -> None: ...

class SubmitRequest(_message.Message):
    __slots__ = ("run", "jobs", "blobs", "attached", "priority", "context", "file_lists")
    RUN_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    BLOBS_FIELD_NUMBER: _ClassVar[int]
    ATTACHED_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    FILE_LISTS_FIELD_NUMBER: _ClassVar[int]
    run: str
    jobs: _containers.RepeatedCompositeFieldContainer[_job_pb2.Job]
    blobs: _containers.RepeatedCompositeFieldContainer[InlineBlob]
    attached: bool
    priority: int
    context: Context
    file_lists: _containers.RepeatedCompositeFieldContainer[_job_pb2.FileList]
    def __init__(self, run: _Optional[str] = ..., jobs: _Optional[_Iterable[_Union[_job_pb2.Job, _Mapping]]] = ..., blobs: _Optional[_Iterable[_Union[InlineBlob, _Mapping]]] = ..., attached: bool = ..., priority: _Optional[int] = ..., context: _Optional[_Union[Context, _Mapping]] = ..., file_lists: _Optional[_Iterable[_Union[_job_pb2.FileList, _Mapping]]] = ...) -> None: ...

class Context(_message.Message):
    __slots__ = ("kind", "commit", "branch", "dirty", "labels", "a", "b", "added", "removed", "missing", "a_commit", "order", "notes", "a_jobs", "resumes", "study")
    KIND_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    DIRTY_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    ADDED_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    A_COMMIT_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    A_JOBS_FIELD_NUMBER: _ClassVar[int]
    RESUMES_FIELD_NUMBER: _ClassVar[int]
    STUDY_FIELD_NUMBER: _ClassVar[int]
    kind: str
    commit: str
    branch: str
    dirty: bool
    labels: _containers.RepeatedCompositeFieldContainer[_result_pb2.Label]
    a: str
    b: str
    added: _containers.RepeatedScalarFieldContainer[str]
    removed: _containers.RepeatedScalarFieldContainer[str]
    missing: _containers.RepeatedCompositeFieldContainer[Missing]
    a_commit: str
    order: CommitOrder
    notes: _containers.RepeatedScalarFieldContainer[str]
    a_jobs: int
    resumes: _containers.RepeatedScalarFieldContainer[str]
    study: str
    def __init__(self, kind: _Optional[str] = ..., commit: _Optional[str] = ..., branch: _Optional[str] = ..., dirty: bool = ..., labels: _Optional[_Iterable[_Union[_result_pb2.Label, _Mapping]]] = ..., a: _Optional[str] = ..., b: _Optional[str] = ..., added: _Optional[_Iterable[str]] = ..., removed: _Optional[_Iterable[str]] = ..., missing: _Optional[_Iterable[_Union[Missing, _Mapping]]] = ..., a_commit: _Optional[str] = ..., order: _Optional[_Union[CommitOrder, _Mapping]] = ..., notes: _Optional[_Iterable[str]] = ..., a_jobs: _Optional[int] = ..., resumes: _Optional[_Iterable[str]] = ..., study: _Optional[str] = ...) -> None: ...

class Missing(_message.Message):
    __slots__ = ("name", "title", "accepted", "remedy")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    REMEDY_FIELD_NUMBER: _ClassVar[int]
    name: str
    title: str
    accepted: bool
    remedy: str
    def __init__(self, name: _Optional[str] = ..., title: _Optional[str] = ..., accepted: bool = ..., remedy: _Optional[str] = ...) -> None: ...

class CommitOrder(_message.Message):
    __slots__ = ("time", "depth")
    TIME_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    time: int
    depth: int
    def __init__(self, time: _Optional[int] = ..., depth: _Optional[int] = ...) -> None: ...

class InlineBlob(_message.Message):
    __slots__ = ("digest", "data")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    digest: str
    data: bytes
    def __init__(self, digest: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ("run", "follow")
    RUN_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    run: str
    follow: bool
    def __init__(self, run: _Optional[str] = ..., follow: bool = ...) -> None: ...

class RunUpdate(_message.Message):
    __slots__ = ("total", "results", "pending", "printed")
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    PENDING_FIELD_NUMBER: _ClassVar[int]
    PRINTED_FIELD_NUMBER: _ClassVar[int]
    total: int
    results: _containers.RepeatedCompositeFieldContainer[_result_pb2.Result]
    pending: _containers.RepeatedCompositeFieldContainer[Pending]
    printed: _containers.RepeatedCompositeFieldContainer[_result_pb2.Printed]
    def __init__(self, total: _Optional[int] = ..., results: _Optional[_Iterable[_Union[_result_pb2.Result, _Mapping]]] = ..., pending: _Optional[_Iterable[_Union[Pending, _Mapping]]] = ..., printed: _Optional[_Iterable[_Union[_result_pb2.Printed, _Mapping]]] = ...) -> None: ...

class Pending(_message.Message):
    __slots__ = ("job", "title", "stage", "reason", "place", "user")
    JOB_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    job: str
    title: str
    stage: Stage
    reason: str
    place: int
    user: str
    def __init__(self, job: _Optional[str] = ..., title: _Optional[str] = ..., stage: _Optional[_Union[Stage, str]] = ..., reason: _Optional[str] = ..., place: _Optional[int] = ..., user: _Optional[str] = ...) -> None: ...

class CancelResponse(_message.Message):
    __slots__ = ("cancelled",)
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    cancelled: int
    def __init__(self, cancelled: _Optional[int] = ...) -> None: ...

class ListDevicesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Devices(_message.Message):
    __slots__ = ("devices",)
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[_result_pb2.Device]
    def __init__(self, devices: _Optional[_Iterable[_Union[_result_pb2.Device, _Mapping]]] = ...) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = ("own_runs", "jobs")
    OWN_RUNS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    own_runs: bool
    jobs: int
    def __init__(self, own_runs: bool = ..., jobs: _Optional[int] = ...) -> None: ...

class FarmStatus(_message.Message):
    __slots__ = ("version", "workers", "unfinished", "pending", "runs", "limits", "quotas", "drained")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    UNFINISHED_FIELD_NUMBER: _ClassVar[int]
    PENDING_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    QUOTAS_FIELD_NUMBER: _ClassVar[int]
    DRAINED_FIELD_NUMBER: _ClassVar[int]
    version: str
    workers: _containers.RepeatedCompositeFieldContainer[WorkerStatus]
    unfinished: int
    pending: _containers.RepeatedCompositeFieldContainer[Pending]
    runs: _containers.RepeatedCompositeFieldContainer[RunSummary]
    limits: _containers.RepeatedCompositeFieldContainer[_job_pb2.Size]
    quotas: _containers.RepeatedCompositeFieldContainer[_access_pb2.Quota]
    drained: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[str] = ..., workers: _Optional[_Iterable[_Union[WorkerStatus, _Mapping]]] = ..., unfinished: _Optional[int] = ..., pending: _Optional[_Iterable[_Union[Pending, _Mapping]]] = ..., runs: _Optional[_Iterable[_Union[RunSummary, _Mapping]]] = ..., limits: _Optional[_Iterable[_Union[_job_pb2.Size, _Mapping]]] = ..., quotas: _Optional[_Iterable[_Union[_access_pb2.Quota, _Mapping]]] = ..., drained: _Optional[_Iterable[str]] = ...) -> None: ...

class WorkerStatus(_message.Message):
    __slots__ = ("name", "role", "connected", "tasks", "compilers", "problems", "version", "sandbox", "draining", "withdrawn", "environments")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    CONNECTED_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    COMPILERS_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SANDBOX_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWN_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    role: str
    connected: bool
    tasks: int
    compilers: _containers.RepeatedScalarFieldContainer[str]
    problems: _containers.RepeatedCompositeFieldContainer[_result_pb2.Label]
    version: str
    sandbox: str
    draining: bool
    withdrawn: str
    environments: _containers.RepeatedCompositeFieldContainer[EnvironmentSummary]
    def __init__(self, name: _Optional[str] = ..., role: _Optional[str] = ..., connected: bool = ..., tasks: _Optional[int] = ..., compilers: _Optional[_Iterable[str]] = ..., problems: _Optional[_Iterable[_Union[_result_pb2.Label, _Mapping]]] = ..., version: _Optional[str] = ..., sandbox: _Optional[str] = ..., draining: bool = ..., withdrawn: _Optional[str] = ..., environments: _Optional[_Iterable[_Union[EnvironmentSummary, _Mapping]]] = ...) -> None: ...

class EnvironmentSummary(_message.Message):
    __slots__ = ("name", "python", "packages")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PYTHON_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    name: str
    python: str
    packages: _containers.RepeatedCompositeFieldContainer[_result_pb2.Label]
    def __init__(self, name: _Optional[str] = ..., python: _Optional[str] = ..., packages: _Optional[_Iterable[_Union[_result_pb2.Label, _Mapping]]] = ...) -> None: ...

class RunSummary(_message.Message):
    __slots__ = ("run", "title", "submitted", "total", "finished", "failed", "user", "priority", "context", "url", "cancelled")
    RUN_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    run: str
    title: str
    submitted: float
    total: int
    finished: int
    failed: int
    user: str
    priority: int
    context: Context
    url: str
    cancelled: int
    def __init__(self, run: _Optional[str] = ..., title: _Optional[str] = ..., submitted: _Optional[float] = ..., total: _Optional[int] = ..., finished: _Optional[int] = ..., failed: _Optional[int] = ..., user: _Optional[str] = ..., priority: _Optional[int] = ..., context: _Optional[_Union[Context, _Mapping]] = ..., url: _Optional[str] = ..., cancelled: _Optional[int] = ...) -> None: ...
