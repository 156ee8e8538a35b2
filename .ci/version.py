"""Prints the version in pyproject.toml, or fails if a copy of it differs. With --write, it updates the copies."""

import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
_IMAGE = r"\bdreamd:"
# The files that must hold the version as text, each with the pattern that comes just before it.
COPIES = {
    "clients/python/pyproject.toml": r'^version = "',
    "clients/typescript/package*.json": r'"name": "dreamd-client",\s+"version": "',
    "deploy/helm/dreamd/Chart.yaml": r"^(?:version|appVersion): ",
    "deploy/compose.yaml": _IMAGE,
    "deploy/kubernetes/**/*.yaml": rf"{_IMAGE}|newTag: ",
    "docs/deploying.md": rf"{_IMAGE}|name: dreamd, version: ",
    "docs/typescript.md": "dreamd-client-",
}


def main() -> None:
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    faults = []
    for files, before in COPIES.items():
        pattern = re.compile(rf"({before})\d+\.\d+\.\d+", re.MULTILINE)
        texts = {path: path.read_text("utf-8") for path in sorted(ROOT.glob(files))}
        if not any(map(pattern.search, texts.values())):
            faults.append(f"{files} no longer holds a version; correct .ci/version.py")
        for path, text in texts.items():
            if (updated := pattern.sub(rf"\g<1>{version}", text)) == text:
                continue
            if sys.argv[1:] == ["--write"]:
                path.write_text(updated, "utf-8")
            else:
                faults.append(f"{path.relative_to(ROOT)} does not say {version}; run `make version`")
    if not re.search(rf"^## {re.escape(version)}( |$)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE):
        faults.append(f"CHANGELOG.md has no section for {version}")
    if faults:
        sys.exit("\n".join(faults))
    print(version)


if __name__ == "__main__":
    main()
