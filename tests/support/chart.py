"""Renders the Helm chart, and does a kubelet's part for its pods with local processes."""

import os
import re
import shutil
import subprocess

import yaml

from tests.support.deployment import DEPLOY, Host, http_get, images

CHART, EXAMPLES = DEPLOY / "helm/kernelfarm", DEPLOY / "helm/examples"


def helm_template(*settings, example=None, namespace="farm", release="kfarm"):
    values = [f"--values={EXAMPLES / example}.yaml"] if example else []
    values += [f"--set={each}" for each in ("image.repository=images", *settings)]
    command = ["helm", "template", release, CHART, f"--namespace={namespace}", "--kube-version=1.34.0", *values]
    return subprocess.run(command, env={**os.environ, "KUBECONFIG": os.devnull}, capture_output=True, text=True)


def render(*settings, **options):
    """Return the objects by their kinds and names."""
    done = helm_template(*settings, **options)
    assert done.returncode == 0, done.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(done.stdout) if each}


def of_kind(objects, kind):
    return {name: each for (its_kind, name), each in objects.items() if its_kind == kind}


def selects(selector, labels):
    expressions = selector.get("matchExpressions", [])
    assert all(each["operator"] == "NotIn" for each in expressions)
    excluded = any(labels.get(each["key"]) in each["values"] for each in expressions)
    return selector["matchLabels"].items() <= labels.items() and not excluded


def image_of(container):
    return images()[re.fullmatch(r"images/(.*):.*", container["image"])[1]]


class Pod(Host):
    def __init__(self, rehearsal, name, deployment, secrets):
        """`secrets` has a folder for each Secret, with a file for each key."""
        self.template, self._secrets, self._rehearsal = deployment["spec"]["template"], secrets, rehearsal
        (self.container,) = self.template["spec"]["containers"]
        volumes = {each["name"]: self._make_volume(name, each) for each in self.template["spec"]["volumes"]}
        folders = {mount["mountPath"]: volumes[mount["name"]] for mount in self.container["volumeMounts"]}
        super().__init__(rehearsal, folders)

    def _make_volume(self, pod, volume):
        folder = self._rehearsal.folder(volume.get("hostPath", {}).get("path", f"{pod}/{volume['name']}"))
        if secret := volume.get("secret"):
            source = self._secrets[secret["secretName"]]
            for item in secret.get("items") or [{"key": each.name, "path": each.name} for each in source.iterdir()]:
                shutil.copy(source / item["key"], folder / item["path"])
        return folder

    def run(self, node_variables=None):
        for setup in self.template["spec"].get("initContainers", []):
            self._rehearsal.finish(self.start(setup["command"], {}))
        image, plain, secret = image_of(self.container), {}, {}
        for source in self.container.get("envFrom", []):
            secret |= {each.name: each.read_text() for each in self._secrets[source["secretRef"]["name"]].iterdir()}
        for variable in self.container["env"] or []:
            match variable:
                case {"name": name, "value": value}:
                    plain[name] = value
                case {"name": name, "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}:
                    plain[name] = "the-node"
                case _:
                    reference = variable["valueFrom"]["secretKeyRef"]
                    secret[variable["name"]] = (self._secrets[reference["name"]] / reference["key"]).read_text()
        arguments = [re.sub(r"\$\((\w+)\)", lambda found: plain[found[1]], each) for each in self.container["args"]]
        # The arguments replace these, which name folders that the pod doesn't have.
        own = {name: value for name, value in image.env.items() if name not in ("KFARM_DATA", "KFARM_LISTEN")}
        self.process = self.start([*image.entrypoint, *arguments], own | plain, secret | (node_variables or {}))

    def port(self, name):
        return next(each["containerPort"] for each in self.container["ports"] if each["name"] == name)

    def get(self, port, path):
        return http_get(f"http://127.0.0.1:{self.ports[self.port(port)]}{path}")

    def passes_its_probes(self):
        probes = (self.container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness"))
        return all(self.get(probe["port"], probe["path"])[0] == 200 for probe in probes)
