"""Runs every benchmark whose needs are installed, and names the others: python -m tests.benchmarks [NAME...]"""

import argparse
import shutil
import subprocess
import sys
from importlib.util import find_spec

from tests.inspector.running import CHROMIUM
from tests.polyglot import runners
from tests.polyglot.expectations import ROOT
from tests.postgres.servers import has_postgres


def module(name, *arguments):
    return [sys.executable, "-m", f"tests.benchmarks.{name}", *arguments]


def benchmarks(folder, logs):
    """Each with its command, and whether each of its needs is met."""
    recorded = ["--folder", folder] if folder else []
    frameworks = {"LangChain and the Agents SDK": find_spec("langchain") and find_spec("agents")}
    postgres = {"PostgreSQL (.ci/postgres.sh)": has_postgres()}
    browser = {"Chromium and Playwright (.ci/chromium.sh)": CHROMIUM and find_spec("playwright")}
    node = {"`npm ci` in clients/typescript": runners.is_installed("typescript")}
    go_test = ["go", "-C", "clients/go/examples", "test", "./toolloop", "-run=^$", "-bench=Step", "-benchtime=100x"]
    return {
        "speed": (module("speed", *recorded), frameworks),
        "wide": (module("wide", *recorded), {}),
        "search": (module("search"), {}),
        "proxy": (module("proxy", *recorded), {}),
        "fairness": (module("fairness"), {}),
        "adapters": (module("adapters"), frameworks),
        "typescript": (["npm", "--prefix", "clients/typescript", "run", "--silent", "bench"], node),
        "go": (go_test, {"Go": shutil.which("go")}),
        "inspector": (module("inspector"), browser),
        "quality": (module("quality", folder), {"FOLDER, with transcripts": folder}),
        "window": (module("window", logs), {"LOGS, with agents' logs": logs}),
        "soak": (module("soak", "sqlite"), {}),
        "postgres": (module("postgres"), postgres),
        "postgres-search": (module("search", "--store", "postgres"), postgres),
        "postgres-soak": (module("soak", "postgres"), postgres),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="all by default")
    parser.add_argument("--folder", help="transcripts to use in place of generated sessions")
    parser.add_argument("--logs", help="a folder of agents' logs, which have the provider's usage")
    options = parser.parse_args()
    known, skipped, failed = benchmarks(options.folder, options.logs), [], []
    if unknown := set(options.names) - known.keys():
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(known)}")
    for name in options.names or known:
        command, needs = known[name]
        if lacking := [what for what, is_met in needs.items() if not is_met]:
            skipped.append(f"Skipped {name}: it needs {' and '.join(lacking)}")
            continue
        print(f"\n## {name}", flush=True)
        if name == "proxy" and not shutil.which("litellm"):
            skipped.append("Skipped the proxy's peer: it needs `litellm` on the PATH")
        if subprocess.run(command, cwd=ROOT).returncode:
            failed.append(name)
    print("", *skipped, sep="\n")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
