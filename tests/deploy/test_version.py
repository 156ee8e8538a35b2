"""The version's one source and its copies, in a copy of the files."""

import re
import runpy
import shutil
import subprocess
import sys

from tests.deploy.programs import ROOT

SCRIPT = ".ci/version.py"


def test_a_new_version_is_refused_until_every_copy_and_the_changelog_have_it(tmp_path):
    def check(*options):
        return subprocess.run([sys.executable, tmp_path / SCRIPT, *options], capture_output=True, text=True)

    copies = [path.relative_to(ROOT) for files in runpy.run_path(ROOT / SCRIPT)["COPIES"] for path in ROOT.glob(files)]
    for path in [SCRIPT, "pyproject.toml", "CHANGELOG.md", *copies]:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, tmp_path / path)
    old = check().stdout.strip()
    source = tmp_path / "pyproject.toml"
    source.write_text(source.read_text().replace(f'version = "{old}"', 'version = "77.0.1"'))

    assert "Chart.yaml does not say 77.0.1" in check().stderr
    assert check("--write").stderr == "CHANGELOG.md has no section for 77.0.1\n"
    (tmp_path / "CHANGELOG.md").write_text("## 77.0.1\n")
    assert check().stdout == "77.0.1\n"
    left = [path for path in copies if re.search(rf"\b{re.escape(old)}\b", (tmp_path / path).read_text())]
    assert not [path for path in left if path.name != "package-lock.json"]  # its libraries may share the number
