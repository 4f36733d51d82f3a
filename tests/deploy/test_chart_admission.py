"""The chart, before a real API server."""

import re

import pytest

from tests.support.chart import of_kind, render
from tests.support.kubernetes import api_server

pytestmark = pytest.mark.needs("helm", "kubernetes")

LEVELS = ("privileged", "restricted")
TEXT, COUNT = {"type": "string"}, {"type": "integer"}
# The values that neither example sets.
THE_REST = (
    "image.pullSecrets[0]=pull,tracker.volume.storageClass=fast,tracker.serviceAccount=own,tracker.service.port=443",
    "tracker.service.annotations.a=b,tracker.podAnnotations.a=b,tracker.env[0].name=A,tracker.env[0].value=b",
    "builder.env[0].name=A,builder.env[0].value=b,builder.tolerations[0].operator=Exists,dashboard.enabled=true",
    "networkPolicy.clients[0].ipBlock.cidr=192.0.2.0/24,networkPolicy.dashboard[0].ipBlock.cidr=192.0.2.0/24",
    "networkPolicy.trackerEgress[0].ports[0].port=5432,deviceServers.the-longest-name-1.vendor=nvidia",
    "monitoring.serviceMonitor=true,monitoring.serviceMonitorLabels.release=prometheus",
)


def fields(**properties):
    return {"type": "object", "properties": properties}


def definition(group, version, kind, spec):
    """Those operators aren't installed. This has the part of their API that the chart uses."""
    plural, schema = f"{kind.lower()}s", {"openAPIV3Schema": fields(spec=spec)}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    triggers = {
        "type": "array",
        "items": fields(type=TEXT, metadata=fields(serverAddress=TEXT, query=TEXT, threshold=TEXT)),
    }
    scaler = fields(scaleTargetRef=fields(name=TEXT), minReplicaCount=COUNT, maxReplicaCount=COUNT, triggers=triggers)
    selector = fields(matchLabels={"type": "object", "additionalProperties": TEXT})
    monitor = fields(selector=selector, endpoints={"type": "array", "items": fields(port=TEXT, path=TEXT)})
    with api_server(tmp_path_factory.mktemp("api")) as server:
        for level in LEVELS:
            labels = {"pod-security.kubernetes.io/enforce": level}
            server.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": level, "labels": labels}})
        server.create(
            definition("keda.sh", "v1alpha1", "ScaledObject", scaler),
            definition("monitoring.coreos.com", "v1", "ServiceMonitor", monitor),
        )
        assert server.kubectl("wait", "--for=condition=Established", "crd", "--all").returncode == 0
        yield server


def pods_of(objects):
    """Pod Security is enforced on pods, and not on what makes them."""
    return [
        {"apiVersion": "v1", "kind": "Pod", "metadata": each["metadata"], "spec": each["spec"]["template"]["spec"]}
        for each in of_kind(objects, "Deployment").values()
    ]


@pytest.mark.parametrize(
    ("level", "example", "settings", "release"),
    [
        ("privileged", None, (), "kfarm"),
        ("privileged", None, THE_REST, "x" * 53),
        ("privileged", "replicated", (), "kfarm"),
        ("restricted", "restricted", (), "kfarm"),
        ("restricted", "replicated", ["workers.lockHostPath="], "kfarm"),
    ],
)
def test_it_is_accepted_with_no_warning(api, level, example, settings, release):
    objects = render(*settings, example=example, namespace=level, release=release)
    assert api.complaints([*objects.values(), *pods_of(objects)]) == ""


def test_only_the_lock_folder_keeps_it_from_the_restricted_level(api):
    refusals = api.complaints(pods_of(render(namespace="restricted"))).splitlines()
    assert [re.search(r'pods "(.*?)"', line)[1] for line in refusals] == ["kfarm-builder", "kfarm-pool-cpu"]
    for line in refusals:
        assert set(re.findall(r'(?:volume|container) "(.*?)"', line)) == {"locks", "open-locks"}


def test_the_server_would_notice_a_wrong_field(api):
    objects = render(example="replicated", namespace="privileged")
    for key in [("Deployment", "kfarm-tracker"), ("ScaledObject", "kfarm-builder")]:
        objects[key]["spec"]["replica"] = 1
        assert 'unknown field "spec.replica"' in api.complaints([objects[key]])
