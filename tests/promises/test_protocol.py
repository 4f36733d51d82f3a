"""The protocol, the routes and the metrics only grow. KFARM_TEST_RECORD=1 records what has been added."""

import importlib
import pkgutil
import shutil

import pytest
from aiohttp import web
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from prometheus_client.parser import text_string_to_metric_families

from kernelfarm import v1
from kernelfarm.reports.formats import FORMATS
from kernelfarm.transport import metadata
from kernelfarm_tracker.monitoring.metrics import Metrics
from kernelfarm_tracker.monitoring.site import serving_probes
from tests.dashboard.hosted import hosted, in_a_loop
from tests.reports import made_up
from tests.support import promises
from tests.support.promises import assert_kept


def proto_files():
    names = [each.name for each in pkgutil.iter_modules(v1.__path__) if each.name.endswith("_pb2")]
    modules = [importlib.import_module(f"{v1.__name__}.{name}") for name in names]
    return [FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb) for module in modules]


def protocol_facts(files):
    """A type's file is among them, since generated code is imported by its name."""
    for file in files:
        for service in file.service:
            yield f"{file.package}.{service.name} is a service in {file.name}"
            for each in service.method:
                request = "stream " * each.client_streaming + each.input_type.lstrip(".")
                response = "stream " * each.server_streaming + each.output_type.lstrip(".")
                yield f"{file.package}.{service.name}.{each.name}({request}) returns ({response})"
        yield from type_facts(file.name, file.package, file.message_type, file.enum_type)
    sent = dict(metadata.to_send(None)) | dict(metadata.to_send("a token"))
    yield from (f"metadata {key}" for key in [*sent, metadata.LEADING])
    yield f"UNAVAILABLE begins '{metadata.STANDBY}'"


def type_facts(file, scope, messages, enums):
    for enum in enums:
        yield f"{scope}.{enum.name} is an enum in {file}"
        yield from (f"{scope}.{enum.name}.{value.name} = {value.number}" for value in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        yield f"{name} is a message in {file}"
        for field in message.field:
            kind = field.type_name.lstrip(".") or Field.Type.Name(field.type).removeprefix("TYPE_").lower()
            yield f"{name}.{field.name} = {field.number}: {label_of(message, field)} {kind}"
        yield from type_facts(file, name, message.nested_type, message.enum_type)


def label_of(message, field):
    if field.proto3_optional:
        return "optional"
    if field.HasField("oneof_index"):
        return f"oneof({message.oneof_decl[field.oneof_index].name})"
    return "repeated" if field.label == Field.LABEL_REPEATED else "singular"


def test_the_protocol_only_grows():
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
        [None, {"number": 99}, {"type": Field.TYPE_BYTES}, {"label": Field.LABEL_REPEATED}, {"name": "title"}],
        ids=["removed", "renumbered", "retyped", "relabelled", "renamed"],
    )
    def test_a_changed_field_fails_even_while_recording(self, record, change):
        released = record.read_text()
        self.job.field[0].MergeFrom(Field(**change)) if change else self.job.field.pop(0)
        with pytest.raises(AssertionError, match=r"must stay true:\nkernelfarm.v1.Job.name = 1: singular string\n"):
            assert_kept("protocol", protocol_facts(self.files))
        assert record.read_text() == released

    def test_a_new_field_fails_until_it_is_recorded(self, record, monkeypatch):
        released = record.read_text().splitlines()
        self.job.field.add(name="later", number=999, type=Field.TYPE_BOOL)
        with monkeypatch.context() as patch:
            patch.delenv("KFARM_TEST_RECORD")
            with pytest.raises(AssertionError, match="run with KFARM_TEST_RECORD=1"):
                assert_kept("protocol", protocol_facts(self.files))
        assert_kept("protocol", protocol_facts(self.files))
        assert record.read_text().splitlines() == sorted([*released, "kernelfarm.v1.Job.later = 999: singular bool"])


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
