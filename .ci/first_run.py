"""Tries `demo`, `run` and `ui` of an installed dreamd as a new user would: python first_run.py COMMAND...

The home is empty, and so is tiktoken's cache. One stand-in on loopback is both the provider and an HTTP proxy that
refuses the vocabulary's download, so nothing leaves the machine.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
ANSWER = {"role": "assistant", "content": "Hello from the stand-in."}
# Long enough for the proxy to store it.
MESSAGES = [message for n in range(12) for message in ({"role": "user", "content": f"item {n} " * 1_500}, ANSWER)]
AGENT = """
import os, urllib.request
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
request = urllib.request.Request(url, open("request.json", "rb").read(), {"Content-Type": "application/json"})
print(urllib.request.urlopen(request).read().decode())
"""


class StandIn(BaseHTTPRequestHandler):
    refused_downloads = 0

    def do_CONNECT(self):
        StandIn.refused_downloads += 1
        self.send_error(403)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"index": 0, "finish_reason": "stop", "message": ANSWER}]}).encode())

    def log_message(self, *_):
        pass


def expect(text, *arguments):
    done = subprocess.run([*sys.argv[1:], *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and text in done.stdout, done.stdout + done.stderr
    return done.stderr


def try_ui():
    with subprocess.Popen([*sys.argv[1:], "ui", "chat.json"], stdout=subprocess.PIPE, text=True) as ui:
        try:
            url, token = re.fullmatch(r"Open (\S+)#token=(\S+)\n", ui.stdout.readline()).groups()
            (script,) = re.findall(r'<script[^>]* src="/?([^"]+)"', DIRECT.open(url).read().decode())
            assert DIRECT.open(url + script).read()
            listing = urllib.request.Request(f"{url}api/sessions", headers={"Authorization": f"Bearer {token}"})
            assert json.load(DIRECT.open(listing))["sessions"]
        finally:
            ui.terminate()


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, path = f"http://127.0.0.1:{server.server_port}", os.environ["PATH"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.chdir(home)
        os.environ.clear()
        os.environ.update(PATH=path, HOME=home, TMPDIR=home, HTTPS_PROXY=url)
        os.environ.update(OPENAI_BASE_URL=f"{url}/v1", ANTHROPIC_BASE_URL=url)
        Path("chat.json").write_text(json.dumps(MESSAGES))
        Path("request.json").write_text(json.dumps({"model": "stand-in", "messages": MESSAGES[:-1]}))

        expect("session.compression.1", "demo", "--fast")
        assert StandIn.refused_downloads, "the vocabulary was found somewhere, so this was no first run"
        assert "1 model call" in expect(ANSWER["content"], "run", "--", sys.executable, "-c", AGENT)
        expect(Path(sys.executable).name, "sessions", "--runs", "--json")
        try_ui()
    print("demo, run and ui work")


if __name__ == "__main__":
    main()
