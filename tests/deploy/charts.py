"""Renders the Helm chart in each shape."""

import re
import shutil
import tempfile
from pathlib import Path

import yaml

from tests.deploy.programs import DEPLOY, ROOT, run

CHART = DEPLOY / "helm/dreamd"
_COMMON = {
    "image": {"repository": "registry.example:5000/dreamd", "tag": 20270104},
    "secret": "memory",
    "configMap": "more",
    "settings": {"DREAMD_MODEL": "m", "DREAMD_MODEL_PROMPT_FILE": "/prompt/text"},
    "ports": {"grpc": 6000, "proxy": 6001, "ops": 6002},
    "env": [{"name": "PGPASSWORD", "valueFrom": {"secretKeyRef": {"name": "database", "key": "password"}}}],
    "volumes": [{"name": "prompt", "configMap": {"name": "prompt"}}],
    "volumeMounts": [{"name": "prompt", "mountPath": "/prompt"}],
}
EVERY_SHARED_VALUE = _COMMON | {
    "privateCA": {"secret": "authority", "key": "root.pem"},
    "shared": {
        "replicas": 3,
        "tlsSecret": "certificate",
        "callers": [{"ipBlock": {"cidr": "2001:db8::/32"}}],
        "podAnnotations": {"team": "a"},
        "podSpec": {"imagePullSecrets": [{"name": "registry"}], "automountServiceAccountToken": True},
    },
}
EVERY_SIDECAR_VALUE = _COMMON | {"privateCA": {"configMap": "authority"}, "sidecar": {"sqliteVolume": "sessions"}}

_OWN_WORKLOAD = """
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: agent}}
  volumeClaimTemplates:
    - metadata: {name: sessions}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
"""
_OWN_CONTAINER = """\
      containers:
        - {name: agent, image: agent, securityContext: {{ toJson .Subcharts.dreamd.Values.securityContext }}}
"""


def in_the_manual(title):
    """The YAML block that starts with this comment."""
    return re.search(rf"^# {title}\n(.*?)^(?:```|# )", (ROOT / "docs/deploying.md").read_text(), re.S | re.M)[1]


def _rendered(chart, values):
    text = run("helm", "template", "dreamd", chart, "--values=-", input=yaml.safe_dump(values))
    return list(filter(None, yaml.safe_load_all(text)))


def shared(**values):
    return _rendered(CHART, values)


def with_sidecar(**values):
    """A user's own chart, which has the manual's lines."""
    with tempfile.TemporaryDirectory() as folder:
        own = Path(folder, "agent")
        shutil.copytree(CHART, Path(folder, "dreamd"))
        (own / "templates").mkdir(parents=True)
        (own / "Chart.yaml").write_text(f"apiVersion: v2\nname: agent\nversion: 1.0.0\n{in_the_manual('Chart.yaml')}")
        (own / "values.yaml").write_text(in_the_manual("values.yaml"))
        (own / "templates/agent.yaml").write_text(_OWN_WORKLOAD + in_the_manual("Your workload") + _OWN_CONTAINER)
        run("helm", "dependency", "update", "--skip-refresh", own, env={"HOME": folder})
        return _rendered(own, {"dreamd": values})
