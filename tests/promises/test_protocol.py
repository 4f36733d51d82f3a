"""The stored messages, the routes and the metrics only grow. KFARM_TEST_RECORD=1 records what has been added."""

import importlib
import pkgutil
import re
import shutil

import pytest
from aiohttp import web
from google.protobuf.descriptor_pb2 import EnumDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from prometheus_client.parser import text_string_to_metric_families

from kernelfarm import v1
from kernelfarm.reports.formats import FORMATS
from kernelfarm_tracker.monitoring.metrics import Metrics
from kernelfarm_tracker.monitoring.site import serving_probes
from tests.dashboard.hosted import hosted, in_a_loop
from tests.reports import made_up
from tests.support import promises
from tests.support.promises import assert_kept

# What the tracker's rows hold.
STORED = ("Baseline", "Context", "Job", "Product", "Quota", "Result", "Token")


def proto_files():
    names = [each.name for each in pkgutil.iter_modules(v1.__path__) if each.name.endswith("_pb2")]
    modules = [importlib.import_module(f"{v1.__name__}.{name}") for name in names]
    return [FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb) for module in modules]


def protocol_facts(files):
    """A field goes by its path of numbers from a stored message, as in Job.5.2, so that any name may change."""
    types = dict(each for file in files for each in types_in(f".{file.package}", file.message_type, file.enum_type))
    recorded = (promises.RECORDS / "protocol.txt").read_text().splitlines()

    def facts_of(path, described, enclosing):
        if isinstance(described, EnumDescriptorProto):
            yield from (f"{path} can be {value.number}" for value in described.value)
            return
        for number in (number for each in described.reserved_range for number in range(each.start, each.end)):
            yield from (fact for fact in recorded if re.match(rf"{re.escape(path)}\.{number}\b", fact))
        for field in described.field:
            at, name = f"{path}.{field.number}", field.type_name.removeprefix(".kernelfarm.v1.")
            kind = enclosing.get(name) or Field.Type.Name(field.type).removeprefix("TYPE_").lower()
            yield f"{at}: {label_of(field)} {kind}"
            if name and name not in enclosing:
                yield from facts_of(at, types[field.type_name], enclosing | {name: at})

    for name in STORED:
        yield from facts_of(name, types[f".kernelfarm.v1.{name}"], {each: each for each in STORED})
    # docs/farm/monitoring.md offers a health check of each. tests/tracker/test_monitoring.py makes those calls.
    yield from (f"{file.package}.{service.name} is a service" for file in files for service in file.service)


def types_in(scope, messages, enums):
    yield from ((f"{scope}.{each.name}", each) for each in (*messages, *enums))
    for message in messages:
        yield from types_in(f"{scope}.{message.name}", message.nested_type, message.enum_type)


def label_of(field):
    if field.HasField("oneof_index"):
        return "optional" if field.proto3_optional else "oneof"
    return "repeated" if field.label == Field.LABEL_REPEATED else "singular"


def test_stored_messages_stay_readable():
    assert_kept("protocol", protocol_facts(proto_files()))


class TestTheCheck:
    @pytest.fixture(autouse=True)
    def record(self, tmp_path, monkeypatch):
        copy = shutil.copy(promises.RECORDS / "protocol.txt", tmp_path / "protocol.txt")
        monkeypatch.setattr(promises, "RECORDS", tmp_path)
        monkeypatch.setenv("KFARM_TEST_RECORD", "1")
        self.files = proto_files()
        (self.job,) = (each for file in self.files for each in file.message_type if each.name == "Job")
        return copy

    @pytest.mark.parametrize(
        "change",
        [None, {"number": 99}, {"type": Field.TYPE_BYTES}, {"label": Field.LABEL_REPEATED}],
        ids=["removed", "renumbered", "retyped", "relabelled"],
    )
    def test_a_changed_field_fails_even_while_recording(self, record, change):
        released = record.read_text()
        self.job.field[0].MergeFrom(Field(**change)) if change else self.job.field.pop(0)
        with pytest.raises(AssertionError, match=r"must stay true:\nJob.1: singular string\n"):
            assert_kept("protocol", protocol_facts(self.files))
        assert record.read_text() == released

    def test_a_field_may_be_renamed_or_reserved(self, monkeypatch):
        monkeypatch.delenv("KFARM_TEST_RECORD")
        self.job.field[0].name = "title"
        (programs,) = (each for each in self.job.field if each.name == "programs")
        self.job.reserved_range.add(start=programs.number, end=programs.number + 1)
        self.job.field.remove(programs)
        assert_kept("protocol", protocol_facts(self.files))

    def test_a_new_field_fails_until_it_is_recorded(self, record, monkeypatch):
        released = record.read_text().splitlines()
        self.job.field.add(name="later", number=999, type=Field.TYPE_BOOL)
        with monkeypatch.context() as patch:
            patch.delenv("KFARM_TEST_RECORD")
            with pytest.raises(AssertionError, match="run with KFARM_TEST_RECORD=1"):
                assert_kept("protocol", protocol_facts(self.files))
        assert_kept("protocol", protocol_facts(self.files))
        assert record.read_text().splitlines() == sorted([*released, "Job.999: singular bool"])


@in_a_loop
async def test_the_routes_only_grow(tmp_path, monkeypatch):
    apps, runner = [], web.AppRunner
    monkeypatch.setattr(web, "AppRunner", lambda app, **options: apps.append(app) or runner(app, **options))
    async with hosted(tmp_path, tokens=True) as site, serving_probes("127.0.0.1:0", Metrics(), lambda: None):
        facts = [
            f"{option} {route.resource.canonical} {route.method}"
            for option, app in zip(["--dashboard", "--metrics"], apps, strict=True)
            for route in app.router.routes()
        ]
        await site.store(made_up.report_of(made_up.timed()))
        _, secret = await site.token()
        for extension in (extension for each in FORMATS.values() for extension in each.extensions):
            if (answer := await site.ask(f"/runs/r/report{extension}", token=secret)).status == 200:
                facts.append(f"--dashboard /runs/{{run}}/report{extension} is {answer.headers['Content-Type']}")
    assert_kept("routes", facts)


@in_a_loop
async def test_the_metrics_only_grow():
    facts = []
    for family in text_string_to_metric_families((await Metrics().render()).decode()):
        for name, labels, *_ in family.samples if family.name.startswith("kfarm_") else ():
            facts.append(f"{name}{{{','.join(sorted(labels))}}} is of a {family.type}")
            facts += [f"{name} has {label}={labels[label]}" for label in labels.keys() - {"le", "version"}]
    assert_kept("metrics", facts)
