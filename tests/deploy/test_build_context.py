"""CI does not build the image, so this guards what most often breaks it."""

import tomllib
from pathlib import PurePath

from tests.deploy.programs import ROOT


def test_build_context_has_all_that_the_wheel_is_made_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = [project["project"]["readme"], *wheel["only-include"], *wheel.get("force-include", ())]
    let_in = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    assert not [path for path in needed if not any(map(PurePath(path).is_relative_to, let_in))]
