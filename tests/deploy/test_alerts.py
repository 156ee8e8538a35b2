import os
import re
from pathlib import Path

import yaml

from dreamd_server.formats import Format
from tests import chat
from tests.deploy.programs import DEPLOY, ROOT, run
from tests.deploy.prometheus import scraping
from tests.faults.test_damage import flip
from tests.proxy.caller import done
from tests.proxy.conftest import provider, start_proxy  # noqa: F401
from tests.sidecar import eventually, refused
from tests.test_metrics import total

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


def damage_a_message(sidecar):
    sidecar.append("damaged", [chat.user("Pay 100 to Ada.")])
    flip(sidecar.folder / "dreamd.db", "messages", "body", "sequence = 1")
    with refused("DATA_LOSS"):
        sidecar.history("damaged")
    assert total(sidecar, "dreamd_rpc_errors_total", cause="damaged") == 1


def raise_the_bill(sidecar):
    """Large turns move the start of the context often, and the sessions end before the lost cache is repaid."""
    for session in range(5):
        for _ in range(8):
            turn = [chat.answer(chat.bulk(25_000)), chat.user("Go on.")]
            sidecar.append(f"dear-{session}", turn, return_context=True)
            sidecar.settle(f"dear-{session}")


def call_past_a_full_store(sidecar):
    reply = sidecar.proxy.call(Format.OPENAI_CHAT, [chat.user(os.urandom(1_200_000).hex())])
    assert (reply.status, done(reply)["outcome"]) == (200, "failed_open")


def test_real_trouble_fires_its_alert_in_a_real_prometheus(start_sidecar, start_proxy, tmp_path):  # noqa: F811
    """The rules are taken without their `for`, which the cases above cover."""
    apps = {"damaged": start_sidecar(), "dear": start_sidecar(), "full": start_proxy(store="memory", memory_store_mb=1)}
    rules = [rule | {"for": "0s"} for rule in GROUP["rules"]]
    (tmp_path / "rules").write_text(yaml.safe_dump({"groups": [GROUP | {"rules": rules}]}))
    targets = [{"targets": [s.ops_url.removeprefix("http://")], "labels": {"app": app}} for app, s in apps.items()]
    jobs = [{"job_name": "dreamd", "static_configs": targets}]
    expected = {("DreamdDataDamaged", "damaged"), ("DreamdBillRaised", "dear"), ("DreamdProxyFailingOpen", "full")}

    def firing():
        found = query('ALERTS{alertstate="firing"}')
        return {(labels["alertname"], labels["app"]) for labels, _ in found if labels["alertname"] in dict(expected)}

    with scraping(tmp_path, {"rule_files": [str(tmp_path / "rules")], "scrape_configs": jobs}, len(apps)) as query:
        assert not firing()
        damage_a_message(apps["damaged"])
        raise_the_bill(apps["dear"])
        call_past_a_full_store(apps["full"])
        eventually(lambda: firing() >= expected, 30)
        assert firing() == expected
