import re
from pathlib import Path

import yaml

from tests.deploy.programs import DEPLOY, ROOT, run

CASES = Path(__file__).with_name("alert_cases.yaml")
(GROUP,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yaml").read_text())["groups"]


def test_prometheus_accepts_the_configuration_and_its_rules():
    assert f"{len(GROUP['rules'])} rules found" in run(
        "promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml"
    )


def test_alerts_fire_on_lasting_trouble_and_not_on_a_blip():
    assert "SUCCESS" in run("promtool", "test", "rules", CASES)


def test_every_alert_has_a_case_in_which_it_fires():
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == {r["alert"] for r in GROUP["rules"]}


def test_every_alert_links_to_its_runbook():
    for rule in GROUP["rules"]:
        page, anchor = rule["annotations"]["runbook_url"].split("#")
        assert anchor == rule["alert"].lower()
        assert re.search(rf"^### {rule['alert']}\n\n\w", (ROOT / page).read_text(), re.M)
