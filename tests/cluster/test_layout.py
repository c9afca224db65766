"""Describing a Lab. Nothing here starts an engine."""

import pytest

import hoplab as hl
from hoplab.cluster.islands import Island
from hoplab.cluster.layout import read_layout

FILE = """
address = "10.0.0.1"

[[island]]
name = "fast"
ranks = 4
launcher = "mpi"
options = "--map-by 'ppr:2:node'"
environment = ["OMPI_MCA_btl=self,tcp", "X=a=b"]

[[island]]
ranks = 5
launcher = "ssh"
hosts = "node[08-09],me@login"
gateways = 1
"""


def test_a_file_describes_islands(tmp_path):
    (tmp_path / "lab.toml").write_text(FILE)
    layout = read_layout(tmp_path / "lab.toml")
    fast, second = layout.islands
    assert fast.options == ("--map-by", "ppr:2:node")
    assert fast.environment == {"OMPI_MCA_btl": "self,tcp", "X": "a=b"}
    assert (second.name, second.shares()) == ("2", [("node08", 2), ("node09", 2), ("me@login", 1)])
    assert (layout.address, hl.Lab(islands=tmp_path / "lab.toml").ranks) == ("10.0.0.1", 9)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "describes no island"),
        ("island = 3", "describes no island"),
        ("ranks = 2", r"Put the line \[\[island\]\] above it"),
        ("[[island]]\n[[island]]\nrnaks = 2", "island 2: no setting 'rnaks'. Did you mean 'ranks'"),
        ("[[island]]\nranks = 'two'", "ranks must be a whole number"),
        ("[[island]]\nenvironment = {A = 'b'}", "NAME=value"),
        ("[[island]]\nname = 'a'\n[[island]]\nname = 'a'", "two islands are named a"),
        ("address = '0.0.0.0'\n[[island]]", "one of this host's IPv4 addresses"),
    ],
)
def test_a_mistake_in_a_file_is_located(tmp_path, text, complaint):
    (tmp_path / "lab.toml").write_text(text)
    with pytest.raises(hl.UsageError, match=f"lab.toml: .*{complaint}"):
        hl.Lab(islands=tmp_path / "lab.toml")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"launcher": "slrum"}, "Did you mean 'slurm'"),
        ({"launcher": "ssh"}, "needs hosts"),
        ({"hosts": "a"}, "need a launcher"),
        ({"launcher": "ssh", "hosts": "-v"}, "not a host"),
        ({"launcher": "ssh", "hosts": "n[3-1]"}, "not a range"),
        ({"launcher": "ssh", "hosts": "n[1-99999999999]"}, "more than 4096 hosts"),
        ({"launcher": "mpi", "options": "'open"}, "list of words"),
        ({"transport": "mpi"}, 'needs launcher="mpi"'),
        ({"gateways": 2}, "from 0 to 1"),
        ({"network": "ib0"}, "not an IPv4 subnet"),
        ({"outer_network": "10.0.0.0/8"}, "Add gateways=1"),
    ],
)
def test_an_impossible_island_is_refused(settings, complaint):
    with pytest.raises(hl.UsageError, match=complaint):
        Island(**settings)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"launcher": "mpi", "islands": [Island()]}, "starts in one way"),
        ({"islands": []}, "list of hoplab.Island"),
        ({"client": "default"}, "must be an ipyparallel Client"),
        ({"ranks": 3, "islands": [Island(), Island()]}, "only 2 engines"),
    ],
)
def test_an_impossible_lab_is_refused(settings, complaint):
    with pytest.raises(hl.UsageError, match=complaint):
        hl.Lab(**settings)


def test_a_lab_of_islands_does_not_grow():
    with pytest.raises(hl.UsageError, match="has 2 ranks and cannot grow to 3"):
        hl.Lab(islands=[Island(), Island()]).call(print, ranks=3)


def test_each_host_gets_a_rank_by_default():
    assert hl.Lab(launcher="ssh", hosts="node[1-3]").ranks == 3
