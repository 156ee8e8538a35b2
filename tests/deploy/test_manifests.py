"""The manifests against a real kube-apiserver. No kubelet runs, so no pod does."""

import copy
import json
import os
import secrets
import subprocess
from functools import partial

import pytest
import trustme
import yaml

from dreamd_server.cli.commands import serve
from tests.deploy.charts import CHART, EVERY_SHARED_VALUE, EVERY_SIDECAR_VALUE, shared, with_sidecar
from tests.deploy.manifests import KUBERNETES, built, workloads
from tests.deploy.programs import DEPLOY, attempt, program, run, running
from tests.ports import free_port

EXAMPLES = ["examples/postgres", "examples/sqlite", "examples/proxy"]
NAMESPACE = "dreamd-example"


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    folder, token, authority = tmp_path_factory.mktemp("cluster"), secrets.token_hex(), trustme.CA()
    certificate, key, ca = folder / "server.pem", folder / "key.pem", folder / "ca.pem"
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(certificate)
    issued.private_key_pem.write_to_path(key)
    authority.cert_pem.write_to_path(ca)
    (folder / "tokens").write_text(f"{token},test,test,system:masters\n")
    port, *etcd_ports = (free_port() for _ in range(3))
    clients, peers = (f"http://127.0.0.1:{number}" for number in etcd_ports)
    etcd = [
        *(program("etcd"), f"--data-dir={folder}/etcd", f"--initial-cluster=default={peers}"),
        *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
        *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
    ]
    server = [
        *(program("kube-apiserver"), f"--etcd-servers={clients}", f"--token-auth-file={folder}/tokens"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
        *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"),
        *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
        *("--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"),
        *("--endpoint-reconciler-type=none", "--disable-admission-plugins=ServiceAccount"),
    ]
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(ca)}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (path := folder / "kubeconfig").write_text(yaml.safe_dump(config))
    kubectl = partial(call, "kubectl", path)

    with (
        running(etcd, folder / "etcd.log", lambda: True),
        running(server, folder / "server.log", lambda: kubectl("get", "--raw=/readyz").returncode == 0),
    ):
        namespaces = [found for found in built(EXAMPLES[0]) if found["kind"] == "Namespace"]
        assert kubectl("apply", "--filename=-", objects=namespaces).returncode == 0
        yield path


def call(name, kubeconfig, *arguments, objects=()):
    alone = {"KUBECONFIG": str(kubeconfig), "HOME": str(kubeconfig.parent)}
    return attempt(name, *arguments, input=yaml.safe_dump_all(objects), env=alone)


@pytest.fixture
def kubectl(kubeconfig):
    return partial(call, "kubectl", kubeconfig)


def complaints(kubectl, objects):
    """Errors and warnings. For a workload, a breach of the pod standard is only a warning."""
    done = kubectl("apply", "--dry-run=server", "--validate=strict", "--filename=-", objects=objects)
    assert done.stderr or done.stdout.count("(server dry run)") == len(objects)
    return done.stderr


@pytest.mark.parametrize("example", EXAMPLES)
def test_example_is_accepted_under_the_restricted_standard(kubectl, example):
    assert complaints(kubectl, built(example)) == ""


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [({"securityContext": {}}, "restricted"), ({"restartPolicy": None}, "startupProbe"), ({"probe": 1}, "unknown")],
)
def test_the_server_notices_a_broken_sidecar(kubectl, fault, complaint):
    (workload,) = copy.deepcopy(workloads(built(EXAMPLES[0])))
    workload["spec"]["template"]["spec"]["initContainers"][0].update(fault)
    assert complaint in complaints(kubectl, [workload])


@pytest.mark.parametrize(
    ("shape", "values"),
    [
        (shared, {}),
        (shared, EVERY_SHARED_VALUE),
        (shared, {"shared": {"callers": [], "scrapers": [], "drainSeconds": 0}}),
        (with_sidecar, {}),
        (with_sidecar, EVERY_SIDECAR_VALUE),
    ],
    ids=["shared", "shared-with-all", "shared-closed", "sidecar", "sidecar-with-all"],
)
def test_chart_is_accepted_under_the_restricted_standard(kubectl, shape, values):
    objects = [found | {"metadata": found["metadata"] | {"namespace": NAMESPACE}} for found in shape(**values)]
    assert complaints(kubectl, objects) == ""


def test_helm_installs_upgrades_rolls_back_and_removes_the_shared_shape(kubeconfig, kubectl):
    def helm(*arguments):
        done = call("helm", kubeconfig, f"--namespace={NAMESPACE}", *arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def installed():
        kinds = "deployments,services,poddisruptionbudgets,networkpolicies"
        found = json.loads(kubectl("get", kinds, f"--namespace={NAMESPACE}", "--output=json").stdout)["items"]
        return {each["kind"]: each["spec"] for each in found}

    assert f"DREAMD_ADDRESS=dreamd.{NAMESPACE}.svc:50051" in helm("install", "dreamd", CHART)
    assert installed().keys() == {"Deployment", "Service", "PodDisruptionBudget", "NetworkPolicy"}
    helm("upgrade", "dreamd", CHART, "--set=ports.grpc=6000")
    assert installed()["Service"]["ports"][0]["port"] == 6000
    helm("rollback", "dreamd")
    assert installed()["Service"]["ports"][0]["port"] == 50051
    helm("uninstall", "dreamd")
    assert not installed()


def own_workload(kind, name, labels):
    (container,) = workloads(built(EXAMPLES[0]))[0]["spec"]["template"]["spec"]["containers"]
    own = {"image": "own", "securityContext": container["securityContext"]}
    pod = {"initContainers": [{"name": "migrate", **own}], "containers": [{"name": "own", **own}]}
    spec = {"template": {"metadata": {"labels": {"app": name}}, "spec": pod}}
    if kind == "Job":
        pod["restartPolicy"] = "Never"
    else:
        spec["selector"] = {"matchLabels": {"app": name}}
    metadata = {"name": name, "namespace": NAMESPACE, "labels": labels}
    return {"apiVersion": "batch/v1" if kind == "Job" else "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}


def test_component_joins_labelled_workloads_of_each_kind_and_no_others(kubectl, tmp_path):
    kinds = ["Deployment", "StatefulSet", "DaemonSet", "Job"]
    bystander = own_workload("Deployment", "bystander", {"team": "x"})
    own = [own_workload(kind, "own", {"dreamd/sidecar": "true"}) for kind in kinds]
    (tmp_path / "own.yaml").write_text("\n---\n".join(map(json.dumps, [bystander, *own])))
    component = os.path.relpath(KUBERNETES / "sidecar", tmp_path)
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump({"resources": ["own.yaml"], "components": [component]}))

    objects = built(tmp_path)

    assert bystander in objects
    changed = [found for found in objects if found != bystander]
    assert sorted(found["kind"] for found in changed) == sorted(kinds)
    for workload in changed:
        pod = workload["spec"]["template"]["spec"]
        assert [c["name"] for c in pod["initContainers"] + pod["containers"]] == ["dreamd", "migrate", "own"]
    assert complaints(kubectl, objects) == ""


def test_monitoring_objects_are_well_formed(kubectl):
    """The operator's definitions are stood in for, so this checks names and metadata and not their fields."""
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definitions = [
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{kind.lower()}s.monitoring.coreos.com"},
            "spec": {
                "group": "monitoring.coreos.com",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                "versions": [{"name": "v1", "served": True, "storage": True, "schema": anything}],
            },
        }
        for kind in ("PodMonitor", "PrometheusRule")
    ]
    kubectl("create", "namespace", "monitoring").check_returncode()
    kubectl("apply", "--filename=-", objects=definitions).check_returncode()
    kubectl("wait", "--for=condition=established", "--filename=-", objects=definitions).check_returncode()
    assert complaints(kubectl, built("monitoring")) == ""


@pytest.mark.parametrize("example", EXAMPLES)
def test_pod_monitor_selects_the_sidecar_and_its_port(example):
    (monitor,) = [found["spec"] for found in built("monitoring") if found["kind"] == "PodMonitor"]
    template = workloads(built(example))[0]["spec"]["template"]
    assert monitor["selector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
    assert monitor["podMetricsEndpoints"][0]["port"] == template["spec"]["initContainers"][0]["ports"][0]["name"]


def test_prometheus_rule_is_made_from_the_rules_file():
    made = subprocess.check_output([KUBERNETES / "monitoring/wrap-alerts.sh"], text=True)
    assert made == (KUBERNETES / "monitoring/prometheus-rule.yaml").read_text()
    assert yaml.safe_load(made)["spec"] == yaml.safe_load((DEPLOY / "prometheus/alerts.yaml").read_text())


def test_compose_file_is_valid_publishes_on_loopback_and_needs_a_token(tmp_path):
    command = ["docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format=json"]
    no_engine = {"HOME": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/none"}
    assert "set DREAMD_TOKEN" in attempt(*command, env=no_engine).stderr

    services = json.loads(run(*command, env=no_engine | {"DREAMD_TOKEN": "t"}))["services"].values()

    assert {port["host_ip"] for service in services for port in service["ports"]} == {"127.0.0.1"}
    folders = [volume["source"] for service in services for volume in service["volumes"] if volume["type"] == "bind"]
    assert folders and all(map(os.path.isdir, folders))


@pytest.mark.parametrize("providers", [[], ["OPENAI"], ["ANTHROPIC"], ["OPENAI", "ANTHROPIC"]], ids=str)
def test_compose_starts_the_proxy_on_a_published_port_only_with_an_upstream(providers, tmp_path):
    given = {f"DREAMD_{provider}_UPSTREAM": "http://127.0.0.1:1" for provider in providers} | {"DREAMD_TOKEN": "t"}
    environment = given | {"HOME": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/none"}
    config = run("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format=json", env=environment)
    service = json.loads(config)["services"]["dreamd"]
    name, *arguments = service["command"]

    listens = serve.command.make_context(name, arguments).params["proxy_listen"]

    assert (name, listens) == ("serve", "0.0.0.0:8787" if providers else "")
    assert 8787 in [port["target"] for port in service["ports"]]
    assert given.items() <= service["environment"].items()
