import re
import tomllib
from pathlib import Path

import hoplab as hl
from hoplab import resources

ROOT = Path(__file__).parents[1]


def test_conda_and_pip_install_the_same_dependencies():
    pip = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    conda = re.findall(r"^ +- (?!python>)(\S+>=\S+)$", (ROOT / "environment.yml").read_text(), re.MULTILINE)
    assert {name.replace("matplotlib-base", "matplotlib") for name in conda} == set(pip)


def test_the_example_studies_can_be_read():
    files = list((resources.datasets() / "studies").glob("*.toml"))
    assert files
    assert all(hl.Study.from_toml(file).points() for file in files)
