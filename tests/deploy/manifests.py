"""Builds the manifests, and runs their containers as plain processes: what a kubelet would do, less the isolation."""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import yaml

from tests.deploy.programs import DEPLOY, fetch, run, running
from tests.ports import free_port
from tests.sidecar import clean_environment

KUBERNETES = DEPLOY / "kubernetes"
_PORTS = ("50051", "9464", "8080", "8787")
_PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"  # as in the image, it leads to dreamd and python


@cache
def built(folder):
    return list(yaml.safe_load_all(run("kustomize", "build", KUBERNETES / folder)))


def workloads(objects):
    return [found for found in objects if "template" in found.get("spec", {})]


class Pod(ExitStack):
    """One pod of the objects' workload. Only a claim outlives it.

    Default ports become free ones, a listener on all addresses gets loopback, and mounts become folders.
    """

    def __init__(self, objects, secrets, folder, config_maps=None, address="127.0.0.1"):
        super().__init__()
        (workload,) = workloads(objects)
        self._spec, self._folder, self._ip = workload["spec"]["template"]["spec"], folder, address
        self._claims = {claim["metadata"]["name"] for claim in workload["spec"].get("volumeClaimTemplates", [])}
        made = {o["metadata"]["name"]: o["data"] for o in objects if o["kind"] == "ConfigMap"}
        for name, data in (config_maps or {}).items():  # kustomize has put a hash after the name
            made[next((full for full in made if full.startswith(f"{name}-")), name)] = data
        self._secrets, self._config_maps = dict(secrets), made
        self._ports = {port: str(free_port()) for port in _PORTS}
        self._scratch = folder / f"pod-{len(list(folder.glob('pod-*')))}"
        self._scratch.mkdir()
        containers = self._spec.get("initContainers", []) + self._spec["containers"]
        self.sidecar, self.agent = containers[0], containers[-1]
        self.host = f"[{address}]" if ":" in address else address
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
        return int(self._ports.get(str(number), number))

    def url(self, container, name):
        return f"http://{self.host}:{self.port(container, name)}"

    def probe(self, container, kind):
        if kind not in container:
            return True
        if get := container[kind].get("httpGet"):
            return fetch(self.url(container, get["port"]) + get["path"])
        if action := container[kind].get("exec"):
            command = [self._local(container, word) for word in action["command"]]
            return subprocess.run(command, env=self.environment(container), capture_output=True).returncode == 0
        socket.create_connection((self._ip, self.port(container, container[kind]["tcpSocket"]["port"]))).close()
        return True

    def ask(self, session_id, text):
        return fetch(f"{self.url(self.agent, 'http')}/{session_id}", text.encode()).strip()

    def change_secret(self, name, **data):
        self._secrets[name] = self._secrets[name] | data
        for volume in self._spec["volumes"]:
            if volume.get("secret", {}).get("secretName") == name:
                self._project(volume)

    def _start(self, container, probe, **more):
        mounted = {mount["name"] for mount in container["volumeMounts"]}
        for name in mounted:
            self._volume(name).mkdir(exist_ok=True)
        for volume in self._spec["volumes"]:
            if volume["name"] in mounted and volume.keys() & {"configMap", "secret"}:
                self._project(volume)
        environment = self.environment(container) | more
        words = [*container["command"], *container.get("args", [])]
        command = [_expanded(self._local(container, word), environment) for word in words]
        log = self._scratch / f"{container['name']}.log"
        process = running(command, log, lambda: self.probe(container, probe), env=environment, cwd=self._scratch)
        self.processes[container["name"]] = self.enter_context(process)

    def _local(self, container, text):
        mounts = {mount["mountPath"]: str(self._volume(mount["name"])) for mount in container["volumeMounts"]}
        text = text.replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]")
        text = re.sub(r"\b\d{4,5}\b", lambda port: self._ports.get(port[0], port[0]), text)
        return re.sub(rf"(?<![\w/])({'|'.join(mounts)})(?=/)", lambda path: mounts[path[0]], text)

    def environment(self, container):
        variables = {}
        for source in container.get("envFrom", []):
            ((kind, reference),) = source.items()
            variables |= _referred({"secretRef": self._secrets, "configMapRef": self._config_maps}[kind], reference)
        for variable in container["env"]:
            source = variable.get("valueFrom")
            if not source:
                variables[variable["name"]] = _expanded(self._local(container, variable["value"]), variables)
            elif reference := source.get("secretKeyRef"):
                secret = _referred(self._secrets, reference)
                if reference["key"] in secret or not reference.get("optional"):
                    variables[variable["name"]] = secret[reference["key"]]
            else:
                assert source["fieldRef"]["fieldPath"] in ("status.podIP", "status.podIPs")
                variables[variable["name"]] = self._ip
        return clean_environment(**variables, PATH=_PATH)

    def _volume(self, name):
        return (self._folder if name in self._claims else self._scratch) / name

    def _project(self, volume):
        """As a kubelet does, it writes a new folder and swaps one link, through which each file is reached."""
        source = volume.get("secret") or volume["configMap"]
        data = self._secrets[source["secretName"]] if "secret" in volume else self._config_maps[source["name"]]
        files = {item["path"]: data[item["key"]] for item in source["items"]} if "items" in source else data
        folder = self._volume(volume["name"])
        (version := folder / f"..{len(list(folder.iterdir()))}").mkdir()
        for name, text in files.items():
            (version / name).write_text(text)
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(f"..data/{name}")
        (folder / "..next").symlink_to(version.name)
        (folder / "..next").replace(folder / "..data")


def _expanded(text, variables):
    """Kubernetes' rule: $$ is $, and $(NAME) is the variable if there is one."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text)


def _referred(objects, reference):
    return objects.get(reference["name"], {}) if reference.get("optional") else objects[reference["name"]]
