"""The alert rules and the dashboard. tests/kubernetes runs the dashboard's queries on a real run."""

import json
import re

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from tests.kubernetes.chart import CHART, DASHBOARD, ROOT, dashboard_queries, program, run

RULES = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
QUERIES = [query for _, query in dashboard_queries(namespace="a", release="b", name="c")]


@pytest.mark.slow
def test_each_alert_fires_when_it_should():
    cases = CHART / "tests/alerts_test.yaml"
    run(program("promtool"), "test", "rules", cases)
    checks = [check for case in yaml.safe_load(cases.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check["exp_alerts"]} == {rule["alert"] for rule in RULES}


def test_the_dashboards_queries_parse(tmp_path):
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(QUERIES)]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "a", "rules": rules}]}))
    assert f"{len(QUERIES)} rules found" in run(program("promtool"), "check", "rules", tmp_path / "rules.yaml").stdout


def test_every_panel_has_data_when_pods_are_scraped_once_a_minute(tmp_path):
    labels = 'namespace="a", app_kubernetes_io_instance="b", job="shardfit", name="c", pod="d"'
    names = set(re.findall(r"shardfit_\w+", " ".join(QUERIES)))
    scores = {"shardfit_forecast_score": [f', metric="{name}"' for name in ("mase", "relative_bias", "coverage")]}
    series = [
        {"series": f"{name}{{{labels}{more}}}", "values": "1+1x10"}
        for name in names
        for more in ((', le="1"', ', le="+Inf"') if name.endswith("_bucket") else scores.get(name, [""]))
    ]
    expected = [{"labels": "{}", "value": 1}]
    checks = [{"expr": f"count(({query}) >= 0)", "eval_time": "9m30s", "exp_samples": expected} for query in QUERIES]
    case = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "panels.yaml").write_text(yaml.safe_dump({"tests": [case]}))
    run(program("promtool"), "test", "rules", tmp_path / "panels.yaml")


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def test_grafanas_schema_knows_every_key_of_the_dashboard():
    register_default_plugins()
    known = json.loads(JSONEncoder().encode(Dashboard.from_json(DASHBOARD)))
    assert not set(leaves(DASHBOARD)) - set(leaves(known))


def test_the_docs_explain_every_alert_and_metric_in_use():
    expressions = " ".join(QUERIES + [rule["expr"] for rule in RULES]).replace("_bucket", "")
    names = {*re.findall(r"shardfit_\w+", expressions), *(rule["alert"] for rule in RULES)}
    assert not names - set(re.findall(r"`(\w+)", (ROOT / "docs/monitoring.md").read_text()))
