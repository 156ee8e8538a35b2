"""Builds the manifests, and runs their containers as plain processes: what a kubelet would do, less the isolation."""

import os
import re
import socket
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import yaml

from tests.deploy.programs import DEPLOY, fetch, run, running
from tests.ports import free_port
from tests.sidecar import clean_environment

KUBERNETES = DEPLOY / "kubernetes"
POD_IP = "127.0.0.1"
_PORTS = ("50051", "9464", "8080", "8787")
_PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"  # as in the image, it leads to dreamd and python


@cache
def built(folder):
    return list(yaml.safe_load_all(run("kustomize", "build", KUBERNETES / folder)))


def workloads(objects):
    return [found for found in objects if "template" in found.get("spec", {})]


class Pod(ExitStack):
    """One pod of an example. Ports become free ones and mounts become folders; only a claim outlives the pod."""

    def __init__(self, example, secrets, folder, settings=None):
        """`settings` replace the ConfigMap `dreamd`."""
        super().__init__()
        objects = built(f"examples/{example}")
        (workload,) = workloads(objects)
        self._spec, self._secrets, self._folder = workload["spec"]["template"]["spec"], secrets, folder
        self._claims = {claim["metadata"]["name"] for claim in workload["spec"].get("volumeClaimTemplates", [])}
        self._config_maps = {o["metadata"]["name"]: o["data"] for o in objects if o["kind"] == "ConfigMap"}
        if settings is not None:
            self._config_maps[self._spec["initContainers"][0]["envFrom"][0]["configMapRef"]["name"]] = settings
        self._ports = {port: str(free_port()) for port in _PORTS}
        self._scratch = folder / f"pod-{len(list(folder.glob('pod-*')))}"
        self._scratch.mkdir()
        (self.sidecar,), (self.agent,) = self._spec["initContainers"], self._spec["containers"]
        self.address = f"127.0.0.1:{self._ports['50051']}"
        self.proxy_address = f"127.0.0.1:{self._ports['8787']}"
        self.processes = {}

    def start(self):
        self.start_sidecar()
        self._start(self.agent, "readinessProbe", DREAMD_ADDRESS=self.address)
        return self

    def start_sidecar(self):
        self._start(self.sidecar, "startupProbe")

    def log(self, container):
        return (self._scratch / f"{container['name']}.log").read_text()

    def port(self, container, name):
        (number,) = [port["containerPort"] for port in container["ports"] if port["name"] == name]
        return int(self._ports[str(number)])

    def url(self, container, name):
        return f"http://{POD_IP}:{self.port(container, name)}"

    def probe(self, container, kind):
        if kind not in container:
            return True
        if get := container[kind].get("httpGet"):
            return fetch(self.url(container, get["port"]) + get["path"])
        socket.create_connection((POD_IP, self.port(container, container[kind]["tcpSocket"]["port"]))).close()
        return True

    def ask(self, session_id, text):
        return fetch(f"{self.url(self.agent, 'http')}/{session_id}", text.encode()).strip()

    def _start(self, container, probe, **more):
        variables = self._variables(container)
        mounts = {mount["mountPath"]: self._volume(mount["name"]) for mount in container["volumeMounts"]}

        def local(text):
            text = re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], text)
            text = re.sub(r"(?<=[:=])\d{4,5}(?=$|[/}])", lambda port: self._ports.get(port[0], port[0]), text)
            return re.sub(r"^/\w+", lambda top: str(mounts[top[0]]), text)

        command = [*map(local, [*container["command"], *container.get("args", [])])]
        environment = clean_environment(**{name: local(value) for name, value in variables.items()}, PATH=_PATH, **more)
        log = self._scratch / f"{container['name']}.log"
        process = running(command, log, lambda: self.probe(container, probe), env=environment, cwd=self._scratch)
        self.processes[container["name"]] = self.enter_context(process)

    def _variables(self, container):
        variables = {}
        for source in container["envFrom"]:
            ((kind, reference),) = source.items()
            variables |= _referred({"secretRef": self._secrets, "configMapRef": self._config_maps}[kind], reference)
        for variable in container["env"]:
            source = variable.get("valueFrom")
            if not source:
                variables[variable["name"]] = variable["value"]
            elif reference := source.get("secretKeyRef"):
                secret = _referred(self._secrets, reference)
                if reference["key"] in secret or not reference.get("optional"):
                    variables[variable["name"]] = secret[reference["key"]]
            else:
                variables[variable["name"]] = {"status.podIP": POD_IP}[source["fieldRef"]["fieldPath"]]
        return variables

    def _volume(self, name):
        folder = (self._folder if name in self._claims else self._scratch) / name
        folder.mkdir(exist_ok=True)
        for volume in self._spec["volumes"]:
            if volume["name"] == name and "configMap" in volume:
                for file, text in self._config_maps[volume["configMap"]["name"]].items():
                    (folder / file).write_text(text)
        return folder


def _referred(objects, reference):
    return objects.get(reference["name"], {}) if reference.get("optional") else objects[reference["name"]]
