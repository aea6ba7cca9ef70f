"""The dashboard and the manual speak only of metrics and labels that exist."""

import json
import re
from pathlib import Path

import pytest

from support.metrics import scrape

ROOT = Path(__file__).parents[2]
DASHBOARD = json.loads((ROOT / "deploy" / "grafana" / "headrace.json").read_text())
METRIC = re.compile(r"\b(?:tq|headrace)_\w+")
# Prometheus adds it.
TARGET_LABELS = {"instance"}


@pytest.fixture
def page(train, endpoint):
    train.put({"x": [1]})
    train.take("update", ["x"], 1).acknowledge()
    return scrape(endpoint)


def labels_of(page, query):
    """Those that all of the query's metrics have."""
    labels = []
    for name in METRIC.findall(query):
        assert page.matching(name), f"{name} is not exported"
        labels.append(set(page.matching(name)[0].labels))
    assert labels, f"{query} has no metric"
    return set.intersection(*labels) | TARGET_LABELS


def test_every_panel_queries_metrics_and_labels_that_exist(page):
    targets = [target for panel in DASHBOARD["panels"] if panel["type"] != "row" for target in panel["targets"]]
    assert len(targets) > 20
    for target in targets:
        query = target["expr"]
        groupings = [label for labels in re.findall(r"by \((.*?)\)", query) for label in labels.split(", ")]
        used = [*re.findall(r'(\w+)(?:=~?|!~)"', query), *groupings, *re.findall("{{(.*?)}}", target["legendFormat"])]
        assert set(used) <= labels_of(page, query), query


def test_every_variable_lists_a_label_that_exists(page):
    queries = [variable["query"] for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"]
    assert queries
    for query in queries:
        assert re.fullmatch(r"label_values\(.*, (\w+)\)", query)[1] in labels_of(page, query)


def test_the_manual_lists_the_metrics_that_exist(page):
    documented = set(METRIC.findall((ROOT / "docs" / "reference" / "monitoring.md").read_text()))
    exported = {name + "_total" * (family.type == "counter") for name, family in page.families.items()}
    assert documented == exported
