"""Trackers that share a database, a blob store and a folder of keys."""

import functools
import itertools

from prometheus_client.parser import text_string_to_metric_families

from kernelfarm_tracker.access.key_folder import write_keys
from tests.support.cluster import Cluster
from tests.support.deployment import http_get
from tests.support.processes import wait_until
from tests.support.stores import free_ports


class Replicas(Cluster):
    def __init__(self, folder, database, blobs, count):
        super().__init__(folder, secure=True)
        self.database, self.blobs, self.keys = database, blobs, folder / "keys"
        write_keys(self.keys)
        self.urls = [f"grpcs://127.0.0.1:{port}" for port in free_ports(count)]
        self.url = ",".join(self.urls)
        self.replicas = {}
        self._folders = itertools.count()

    def launch(self, *options):
        """Start a tracker with nothing in its --data. Later options win."""
        shared = ["--database", self.database, "--blobs", self.blobs, "--keys", self.keys, "--metrics=127.0.0.1:0"]
        data = self.folder / f"data-{next(self._folders)}"
        return self.start(
            "tracker", "--data", data, "--listen=127.0.0.1:0", "--grace=60", "--advertise", self.url, *shared, *options
        )

    def fill(self, *options):
        """Start those that aren't running."""
        absent = [url for url in self.urls if url not in self.replicas or self.replicas[url].poll() is not None]
        self.replicas |= {url: self.launch("--listen", url.partition("://")[2], *options) for url in absent}
        for url in absent:
            self.replicas[url].url = url
            self.wait_for_log(self.replicas[url], "listening on")

    def probe(self, process, path):
        return http_get(self.metrics_url(process) + path)[0]

    def leader(self, but=None):
        running = [each for each in self.replicas.values() if each.poll() is None and each is not but]
        return wait_until(lambda: next((each for each in running if self.probe(each, "/leader") == 200), None))

    @functools.cached_property
    def admin(self):
        return self.connect(self.token("admin")).access

    def token(self, role, name=None):
        file = self.keys / f"{role}.token"
        return file.read_text() if file.exists() and not name else super().token(role, name)

    @property
    def _ca(self):
        return self.keys / "ca.pem"


def scrape(url):
    """Return a function that sums the samples of a name that have the given labels."""
    families = text_string_to_metric_families(http_get(f"{url}/metrics")[1])
    samples = [sample for family in families for sample in family.samples]

    def total(name, **labels):
        found = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
        assert found, f"there is no {name} with {labels}"
        return sum(found)

    return total
