"""What the chart renders, and what it refuses."""

import json
import os
import shutil
import subprocess
from dataclasses import fields

import pytest

from dreamd_server.settings import Settings
from tests.deploy.charts import CHART, EVERY_SHARED_VALUE, shared, with_sidecar
from tests.deploy.manifests import KUBERNETES, Pod, built, workloads
from tests.deploy.programs import DEPLOY, program, run


def by_kind(objects):
    return {found["kind"]: found["spec"] for found in objects}


def component(*options):
    path = f"{os.path.dirname(program('helm'))}{os.pathsep}{os.environ['PATH']}"
    return subprocess.check_output([DEPLOY / "helm/component.sh", *options], env={"PATH": path}, text=True)


def test_helm_finds_no_fault():
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", CHART)


def test_component_is_made_from_the_chart():
    stale = "run deploy/helm/component.sh > deploy/kubernetes/sidecar/sidecar.yaml"
    assert component() == (KUBERNETES / "sidecar/sidecar.yaml").read_text(), stale


def test_component_can_be_made_with_other_values(tmp_path):
    shutil.copytree(KUBERNETES, tmp_path, dirs_exist_ok=True)
    made = component("--set=dreamd.ports.ops=9500", "--set=dreamd.privateCA.configMap=authority")
    (tmp_path / "sidecar/sidecar.yaml").write_text(made)
    run("kustomize", "edit", "set", "image", "dreamd=registry.example/dreamd:1", cwd=tmp_path / "examples/sqlite")

    pod = workloads(built(tmp_path / "examples/sqlite"))[0]["spec"]["template"]["spec"]

    (sidecar,) = pod["initContainers"]
    assert (sidecar["image"], sidecar["ports"][0]["containerPort"]) == ("registry.example/dreamd:1", 9500)
    assert "9464" not in made and "dreamd-ca" in [volume["name"] for volume in pod["volumes"]]


def test_components_config_map_gives_every_setting_but_the_two_that_the_manual_names(tmp_path):
    given = {f"DREAMD_{field.name.upper()}": "given" for field in fields(Settings)}
    pod = Pod(built("examples/postgres"), {"dreamd": {"store": "url"}}, tmp_path, {"dreamd": given})
    *script, _ = pod.sidecar["command"]

    printed = subprocess.check_output([*script, "env"], env=pod.environment(pod.sidecar), text=True).splitlines()

    flags = {f"DREAMD_{flag[2:].partition('=')[0].replace('-', '_').upper()}" for flag in pod.sidecar["args"][1:]}
    assert flags | {name for name in given if f"{name}=given" not in printed} == {"DREAMD_STORE", "DREAMD_OPS_LISTEN"}


def test_sidecar_shape_adds_no_object_and_cannot_make_its_pod_unready():
    (workload,) = with_sidecar()
    (sidecar,) = workload["spec"]["template"]["spec"]["initContainers"]
    assert sidecar["restartPolicy"] == "Always" and "readinessProbe" not in sidecar


def test_every_selector_and_port_leads_to_the_shared_pods():
    specs = by_kind(shared(**EVERY_SHARED_VALUE))
    pod, monitor = specs["Deployment"]["template"], by_kind(o for o in built("monitoring") if "spec" in o)["PodMonitor"]
    ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    selectors = [specs["PodDisruptionBudget"]["selector"], specs["NetworkPolicy"]["podSelector"], monitor["selector"]]

    for labels in [specs["Service"]["selector"], *(selector["matchLabels"] for selector in selectors)]:
        assert labels and labels.items() <= pod["metadata"]["labels"].items()
    assert [(p["port"], ports[p["targetPort"]]) for p in specs["Service"]["ports"]] == [(6000, 6000), (6001, 6001)]
    callers, scrapers = ([ports[p["port"]] for p in rule["ports"]] for rule in specs["NetworkPolicy"]["ingress"])
    assert (callers, scrapers) == ([6000, 6001], [ports[monitor["podMetricsEndpoints"][0]["port"]]])


def test_no_peers_means_that_nobody_gets_in():
    policy = by_kind(shared(shared={"callers": [], "scrapers": []}))["NetworkPolicy"]
    assert policy["policyTypes"] == ["Ingress"] and not policy["ingress"]


def test_settings_reach_the_container_as_they_were_written(tmp_path):
    text, extra = 'a "b" $(POD_IP) $$ {{ c }}\n# é: <d>', {"seed": 12345678, "stop": ["$"]}
    settings = {"TEXT": text, "LARGE": 20_000_000, "PART": 0.5, "EMPTY": "", "EXTRA": extra, "UNSET": None}
    pod = Pod(shared(settings=settings), {"dreamd": {"store": "unused"}}, tmp_path)

    got = pod.environment(pod.sidecar)

    assert [got.get(name) for name in ("TEXT", "LARGE", "PART", "EMPTY", "UNSET")] == [
        text,
        "20000000",
        "0.5",
        "",
        None,
    ]
    assert json.loads(got["EXTRA"]) == extra


@pytest.mark.parametrize(
    ("shape", "values", "reason"),
    [
        (shared, {"shape": "daemon"}, "shape"),
        (shared, {"replicas": 3}, "replicas"),
        (shared, {"ports": {"grpc": 70_000}}, "grpc"),
        (shared, {"ports": {"ops": 8787}}, "must differ"),
        (shared, {"settings": {"DREAMD_OPS_LISTEN": ":1"}}, "use ports.ops"),
        (shared, {"sidecar": {"sqliteVolume": "v"}}, "needs PostgreSQL"),
        (shared, {"privateCA": {"secret": "a", "configMap": "b"}}, "not both"),
        (with_sidecar, {"settings": {"DREAMD_STORE": "memory"}}, "use the Secret's key `store`"),
        (with_sidecar, {"shape": "shared"}, "`shape` to sidecar"),
    ],
)
def test_values_that_cannot_work_are_refused_with_the_reason(shape, values, reason):
    with pytest.raises(AssertionError, match=reason):
        shape(**values)
