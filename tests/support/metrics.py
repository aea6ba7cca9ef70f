"""Scraping an exporter, and reading the page with Prometheus's own parser."""

import contextlib
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from support.waiting import PATIENCE, wait_until


def fetch(endpoint, path="/metrics"):
    # A proxy from the environment must not get a request for loopback.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{endpoint}{path}", timeout=PATIENCE) as response:
        return response.read().decode()


class Page:
    def __init__(self, text):
        self.families = {family.name: family for family in text_string_to_metric_families(text)}
        self.samples = [sample for family in self.families.values() for sample in family.samples]
        series = {(sample.name, *sorted(sample.labels.items())) for sample in self.samples}
        assert len(series) == len(self.samples), "a series is repeated"

    def matching(self, name, **labels):
        return [sample for sample in self.samples if sample.name == name and labels.items() <= sample.labels.items()]

    def value(self, name, **labels):
        [sample] = self.matching(name, **labels)
        return sample.value

    def by(self, label, name, **labels):
        return {sample.labels[label]: sample.value for sample in self.matching(name, **labels)}


def scrape(endpoint, silent=()):
    """A page leaves out a unit that is only slow, so this waits for one that has all but the `silent` ones."""

    def whole_page():
        page = try_scrape(endpoint)
        units = page.by("storage_unit_id", "headrace_unit_up") if page else {}
        return page if all(is_up or unit in silent for unit, is_up in units.items()) else None

    return wait_until(whole_page)


def try_scrape(endpoint):
    """`None` while the exporter cannot reach the controller."""
    try:
        return Page(fetch(endpoint))
    except urllib.error.HTTPError as refusal:
        if refusal.code != 503:
            raise


@contextlib.contextmanager
def exporting(address, token=None):
    """Gives the endpoint."""
    from headrace import _native

    exporter = _native.Exporter(address, token, "127.0.0.1:0")
    try:
        yield exporter.address
    finally:
        exporter.stop()
