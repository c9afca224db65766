import re
import tomllib
from pathlib import Path
from unittest.mock import Mock

import hoplab as hl
from hoplab import resources
from tests import scheduling

ROOT = Path(__file__).parents[1]


def test_conda_and_pip_install_the_same_dependencies():
    pip = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    conda = re.findall(r"^ +- (?!python>)(\S+>=\S+)$", (ROOT / "environment.yml").read_text(), re.MULTILINE)
    assert {name.replace("matplotlib-base", "matplotlib") for name in conda} == set(pip)


def test_the_example_studies_can_be_read():
    files = list((resources.datasets() / "studies").glob("*.toml"))
    assert files
    assert all(hl.Study.from_toml(file).points() for file in files)


def test_a_worker_gets_all_the_tests_of_a_rig_together_and_the_short_files_last():
    tests = [
        "tests/formats/test_goal.py::test_a[mpich]",
        "tests/apis/test_am.py::test_b[shm]",
        "tests/apis/test_am.py::test_b[mpich]",
        "tests/course/test_labs.py::test_c",
        "tests/transports/test_messages.py::test_d[mpich-4]",
    ]
    config = Mock(getvalue={"tx": ["popen"]}.get)
    worker = Mock(shutting_down=False)
    sent = []
    worker.send_runtest_some = sent.append
    scheduler = scheduling.Scheduling(config, Mock())
    scheduler.add_node(worker)
    scheduler.add_node_collection(worker, tests)
    scheduler.schedule()
    for unit in sent:  # It grows as tests finish.
        for index in unit:
            scheduler.mark_test_complete(worker, index)
    assert sent == [[2, 4], [3], [1], [0]]


def test_the_order_of_the_tests_names_only_files_that_exist():
    assert all((ROOT / start).exists() for start in scheduling.FIRST + scheduling.LAST if "/" in start)
