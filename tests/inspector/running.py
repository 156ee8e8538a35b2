"""A real `dreamd ui` process, and a Chromium that dials nothing but it."""

import json
import re
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlencode

from tests.sidecar import clean_environment

UI = [sys.executable, "-m", "dreamd_server.cli", "ui"]
CHROMIUM = shutil.which("chromium")
_QUIET = ("disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-component-update")
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Inspector:
    def __init__(self, process):
        self.process = process
        printed = re.fullmatch(r"Open ((http://127\.0\.0\.1:\d+)/#token=(\S+))\n", process.stdout.readline())
        assert printed, process.stderr.read()
        self.url, self.origin, self.token = printed.groups()

    def link(self, **route):
        return f"{self.url}&{urlencode(route)}"

    def get(self, path, **headers):
        try:
            return _direct.open(urllib.request.Request(self.origin + path, headers=headers), timeout=60)
        except urllib.error.HTTPError as refusal:
            return refusal

    def ask(self, name, **question):
        with self.get(f"/api/{name}?{urlencode(question)}", Authorization=f"Bearer {self.token}") as response:
            return json.load(response)


@contextmanager
def inspecting(*arguments, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*UI, *map(str, arguments)], env=clean_environment(**variables), **pipes) as process:
        try:
            yield Inspector(process)
        finally:
            process.terminate()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[f"--{flag}" for flag in _QUIET])
