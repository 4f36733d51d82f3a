from kernelfarm.v1 import farm_pb2 as _farm_pb2
from kernelfarm.v1 import job_pb2 as _job_pb2
from kernelfarm.v1 import result_pb2 as _result_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class BaselineChange(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    BASELINE_CHANGE_UNSPECIFIED: _ClassVar[BaselineChange]
    BASELINE_CHANGE_NEW: _ClassVar[BaselineChange]
    BASELINE_CHANGE_MERGE: _ClassVar[BaselineChange]
    BASELINE_CHANGE_REPLACE: _ClassVar[BaselineChange]
BASELINE_CHANGE_UNSPECIFIED: BaselineChange
BASELINE_CHANGE_NEW: BaselineChange
BASELINE_CHANGE_MERGE: BaselineChange
BASELINE_CHANGE_REPLACE: BaselineChange

class ListRunsRequest(_message.Message):
    __slots__ = ("limit", "own_runs", "kind", "labels", "before", "study", "id_prefix")
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    OWN_RUNS_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    STUDY_FIELD_NUMBER: _ClassVar[int]
    ID_PREFIX_FIELD_NUMBER: _ClassVar[int]
    limit: int
    own_runs: bool
    kind: str
    labels: _containers.RepeatedCompositeFieldContainer[_result_pb2.Label]
    before: str
    study: str
    id_prefix: str
    def __init__(self, limit: _Optional[int] = ..., own_runs: bool = ..., kind: _Optional[str] = ..., labels: _Optional[_Iterable[_Union[_result_pb2.Label, _Mapping]]] = ..., before: _Optional[str] = ..., study: _Optional[str] = ..., id_prefix: _Optional[str] = ...) -> None: ...

class ConcludeRequest(_message.Message):
    __slots__ = ("study", "conclusion")
    STUDY_FIELD_NUMBER: _ClassVar[int]
    CONCLUSION_FIELD_NUMBER: _ClassVar[int]
    study: str
    conclusion: Conclusion
    def __init__(self, study: _Optional[str] = ..., conclusion: _Optional[_Union[Conclusion, _Mapping]] = ...) -> None: ...

class ConcludeResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Conclusion(_message.Message):
    __slots__ = ("headline", "searches", "bisection")
    HEADLINE_FIELD_NUMBER: _ClassVar[int]
    SEARCHES_FIELD_NUMBER: _ClassVar[int]
    BISECTION_FIELD_NUMBER: _ClassVar[int]
    headline: str
    searches: _containers.RepeatedCompositeFieldContainer[SearchRecord]
    bisection: BisectionRecord
    def __init__(self, headline: _Optional[str] = ..., searches: _Optional[_Iterable[_Union[SearchRecord, _Mapping]]] = ..., bisection: _Optional[_Union[BisectionRecord, _Mapping]] = ...) -> None: ...

class SearchRecord(_message.Message):
    __slots__ = ("title", "searched", "trials", "struck", "best", "options", "has_winner", "confirmed", "notes")
    TITLE_FIELD_NUMBER: _ClassVar[int]
    SEARCHED_FIELD_NUMBER: _ClassVar[int]
    TRIALS_FIELD_NUMBER: _ClassVar[int]
    STRUCK_FIELD_NUMBER: _ClassVar[int]
    BEST_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    HAS_WINNER_FIELD_NUMBER: _ClassVar[int]
    CONFIRMED_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    title: str
    searched: _containers.RepeatedScalarFieldContainer[str]
    trials: _containers.RepeatedScalarFieldContainer[str]
    struck: _containers.RepeatedCompositeFieldContainer[_result_pb2.Result]
    best: str
    options: str
    has_winner: bool
    confirmed: bool
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, title: _Optional[str] = ..., searched: _Optional[_Iterable[str]] = ..., trials: _Optional[_Iterable[str]] = ..., struck: _Optional[_Iterable[_Union[_result_pb2.Result, _Mapping]]] = ..., best: _Optional[str] = ..., options: _Optional[str] = ..., has_winner: bool = ..., confirmed: bool = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...

class BisectionRecord(_message.Message):
    __slots__ = ("tried", "commits", "commit", "ratio", "run", "suspects")
    TRIED_FIELD_NUMBER: _ClassVar[int]
    COMMITS_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    RATIO_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    SUSPECTS_FIELD_NUMBER: _ClassVar[int]
    tried: _containers.RepeatedCompositeFieldContainer[TriedCommit]
    commits: int
    commit: str
    ratio: float
    run: str
    suspects: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, tried: _Optional[_Iterable[_Union[TriedCommit, _Mapping]]] = ..., commits: _Optional[int] = ..., commit: _Optional[str] = ..., ratio: _Optional[float] = ..., run: _Optional[str] = ..., suspects: _Optional[_Iterable[str]] = ...) -> None: ...

class TriedCommit(_message.Message):
    __slots__ = ("commit", "subject", "position", "ratio", "is_slow", "failure", "run")
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    RATIO_FIELD_NUMBER: _ClassVar[int]
    IS_SLOW_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    commit: str
    subject: str
    position: int
    ratio: float
    is_slow: bool
    failure: str
    run: str
    def __init__(self, commit: _Optional[str] = ..., subject: _Optional[str] = ..., position: _Optional[int] = ..., ratio: _Optional[float] = ..., is_slow: bool = ..., failure: _Optional[str] = ..., run: _Optional[str] = ...) -> None: ...

class GetExcerptRequest(_message.Message):
    __slots__ = ("digest", "head_bytes", "tail_bytes")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    HEAD_BYTES_FIELD_NUMBER: _ClassVar[int]
    TAIL_BYTES_FIELD_NUMBER: _ClassVar[int]
    digest: str
    head_bytes: int
    tail_bytes: int
    def __init__(self, digest: _Optional[str] = ..., head_bytes: _Optional[int] = ..., tail_bytes: _Optional[int] = ...) -> None: ...

class Excerpt(_message.Message):
    __slots__ = ("size_bytes", "head", "tail")
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    TAIL_FIELD_NUMBER: _ClassVar[int]
    size_bytes: int
    head: bytes
    tail: bytes
    def __init__(self, size_bytes: _Optional[int] = ..., head: _Optional[bytes] = ..., tail: _Optional[bytes] = ...) -> None: ...

class RunSummaries(_message.Message):
    __slots__ = ("runs",)
    RUNS_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[_farm_pb2.RunSummary]
    def __init__(self, runs: _Optional[_Iterable[_Union[_farm_pb2.RunSummary, _Mapping]]] = ...) -> None: ...

class GetHistoryRequest(_message.Message):
    __slots__ = ("name", "runs", "branch", "labels", "until")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    name: str
    runs: int
    branch: str
    labels: _containers.RepeatedCompositeFieldContainer[_result_pb2.Label]
    until: str
    def __init__(self, name: _Optional[str] = ..., runs: _Optional[int] = ..., branch: _Optional[str] = ..., labels: _Optional[_Iterable[_Union[_result_pb2.Label, _Mapping]]] = ..., until: _Optional[str] = ...) -> None: ...

class History(_message.Message):
    __slots__ = ("timings",)
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    timings: _containers.RepeatedCompositeFieldContainer[PastTiming]
    def __init__(self, timings: _Optional[_Iterable[_Union[PastTiming, _Mapping]]] = ...) -> None: ...

class PastTiming(_message.Message):
    __slots__ = ("case", "sizes", "defines", "cache", "sighting", "branch", "dirty", "labels", "order", "user", "provenance", "varied")
    CASE_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    DEFINES_FIELD_NUMBER: _ClassVar[int]
    CACHE_FIELD_NUMBER: _ClassVar[int]
    SIGHTING_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    DIRTY_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    PROVENANCE_FIELD_NUMBER: _ClassVar[int]
    VARIED_FIELD_NUMBER: _ClassVar[int]
    case: str
    sizes: _containers.RepeatedCompositeFieldContainer[_job_pb2.Size]
    defines: _containers.RepeatedCompositeFieldContainer[_job_pb2.Define]
    cache: _job_pb2.CacheMode
    sighting: _job_pb2.Sighting
    branch: str
    dirty: bool
    labels: _containers.RepeatedCompositeFieldContainer[_result_pb2.Label]
    order: _farm_pb2.CommitOrder
    user: str
    provenance: _job_pb2.Provenance
    varied: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, case: _Optional[str] = ..., sizes: _Optional[_Iterable[_Union[_job_pb2.Size, _Mapping]]] = ..., defines: _Optional[_Iterable[_Union[_job_pb2.Define, _Mapping]]] = ..., cache: _Optional[_Union[_job_pb2.CacheMode, str]] = ..., sighting: _Optional[_Union[_job_pb2.Sighting, _Mapping]] = ..., branch: _Optional[str] = ..., dirty: bool = ..., labels: _Optional[_Iterable[_Union[_result_pb2.Label, _Mapping]]] = ..., order: _Optional[_Union[_farm_pb2.CommitOrder, _Mapping]] = ..., user: _Optional[str] = ..., provenance: _Optional[_Union[_job_pb2.Provenance, _Mapping]] = ..., varied: _Optional[_Iterable[str]] = ...) -> None: ...

class SaveBaselineRequest(_message.Message):
    __slots__ = ("name", "run", "change", "dropped")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    CHANGE_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    name: str
    run: str
    change: BaselineChange
    dropped: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., run: _Optional[str] = ..., change: _Optional[_Union[BaselineChange, str]] = ..., dropped: _Optional[_Iterable[str]] = ...) -> None: ...

class BaselineName(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class Baseline(_message.Message):
    __slots__ = ("summary", "jobs", "file_lists")
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    FILE_LISTS_FIELD_NUMBER: _ClassVar[int]
    summary: BaselineSummary
    jobs: _containers.RepeatedCompositeFieldContainer[KeptJob]
    file_lists: _containers.RepeatedCompositeFieldContainer[_job_pb2.FileList]
    def __init__(self, summary: _Optional[_Union[BaselineSummary, _Mapping]] = ..., jobs: _Optional[_Iterable[_Union[KeptJob, _Mapping]]] = ..., file_lists: _Optional[_Iterable[_Union[_job_pb2.FileList, _Mapping]]] = ...) -> None: ...

class KeptJob(_message.Message):
    __slots__ = ("job", "stored")
    JOB_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.Job
    stored: _containers.RepeatedCompositeFieldContainer[_job_pb2.Sighting]
    def __init__(self, job: _Optional[_Union[_job_pb2.Job, _Mapping]] = ..., stored: _Optional[_Iterable[_Union[_job_pb2.Sighting, _Mapping]]] = ...) -> None: ...

class BaselineSummary(_message.Message):
    __slots__ = ("name", "user", "run", "saved", "commit", "branch", "benchmarks", "jobs", "devices", "order")
    NAME_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    BENCHMARKS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    name: str
    user: str
    run: str
    saved: float
    commit: str
    branch: str
    benchmarks: _containers.RepeatedScalarFieldContainer[str]
    jobs: int
    devices: _containers.RepeatedCompositeFieldContainer[_job_pb2.Model]
    order: _farm_pb2.CommitOrder
    def __init__(self, name: _Optional[str] = ..., user: _Optional[str] = ..., run: _Optional[str] = ..., saved: _Optional[float] = ..., commit: _Optional[str] = ..., branch: _Optional[str] = ..., benchmarks: _Optional[_Iterable[str]] = ..., jobs: _Optional[int] = ..., devices: _Optional[_Iterable[_Union[_job_pb2.Model, _Mapping]]] = ..., order: _Optional[_Union[_farm_pb2.CommitOrder, _Mapping]] = ...) -> None: ...

class ListBaselinesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class BaselineSummaries(_message.Message):
    __slots__ = ("baselines",)
    BASELINES_FIELD_NUMBER: _ClassVar[int]
    baselines: _containers.RepeatedCompositeFieldContainer[BaselineSummary]
    def __init__(self, baselines: _Optional[_Iterable[_Union[BaselineSummary, _Mapping]]] = ...) -> None: ...
