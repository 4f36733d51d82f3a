"""The Compose file, as Compose reads it."""

import json
import os
import stat

import pytest

from tests.support.deployment import DEPLOY, ROOT, Host, assert_understood, images, output_of

pytestmark = pytest.mark.needs("compose")

IMAGES = images()


@pytest.fixture(scope="module")
def services():
    command = ["docker-compose", "--file", DEPLOY / "compose/compose.yaml", "--profile=*", "config", "--format=json"]
    return json.loads(output_of(*command, env={"PATH": os.environ["PATH"]}))["services"]


def process_of(service):
    image = IMAGES[service["build"]["target"]]
    command = [*(service["entrypoint"] or image.entrypoint), *(service["command"] or image.command)]
    return command, {} if service["entrypoint"] else image.env | service["environment"]


def test_every_image_has_a_service_whose_settings_kfarm_knows(services):
    assert {service["build"]["target"] for service in services.values()} == set(IMAGES)
    for service in services.values():
        assert service["build"]["context"] == str(ROOT.resolve())
        assert (ROOT / service["build"]["dockerfile"]).is_file()
        if not service["entrypoint"]:
            assert_understood(IMAGES[service["build"]["target"]].command, process_of(service)[1])


@pytest.mark.needs("cc")
def test_its_commands_make_a_farm(services, rehearsal):
    def host(name, addresses=None):
        volumes = services[name]["volumes"]
        folders = {each["target"]: rehearsal.folder(each.get("source", f"{name}-scratch")) for each in volumes}
        return Host(rehearsal, folders, addresses)

    for name in ("keys", "locks") * 2:  # they run at every `up`
        rehearsal.finish(host(name).start(*process_of(services[name])))
    assert stat.S_IMODE(rehearsal.folder("/tmp/kernelfarm-locks").stat().st_mode) == 0o1777
    for role in ("builder", "device"):
        assert {each.name for each in rehearsal.folder(f"{role}-keys").iterdir()} == {"ca.pem", f"{role}.token"}

    tracker = host("tracker")
    port, dashboard = (each["target"] for each in services["tracker"]["ports"] if "host_ip" not in each)
    tracker.addresses = {f"grpcs://{name}:{port}": tracker.url(port) for name in ("tracker", "localhost")}
    started = tracker.start(*process_of(services["tracker"]))
    rehearsal.wait(lambda: "listening on" in started.log.read_text())
    rehearsal.finish(tracker.start(services["tracker"]["healthcheck"]["test"][1:], {}))
    rehearsal.wait(lambda: tracker.dashboard_statuses(dashboard, rehearsal.folder("tracker-keys")) == [401, 200])
    host("builder", tracker.addresses).start(*process_of(services["builder"]))
    server = host("cpu", tracker.addresses).start(*process_of(services["cpu"]))
    rehearsal.run_a_job_through_a_drain(tracker.url(port), rehearsal.folder("tracker-keys"), [server])
