from collections import Counter
from itertools import count, pairwise

import pytest

import hoplab as hl
from hoplab.synthesis import embedding
from hoplab.synthesis.embedding import PATTERNS, embed
from hoplab.topology import resolve


@pytest.fixture(autouse=True)
def counted_time(monkeypatch):
    """A second passes with each swap, so that a search does the same on any machine."""
    monkeypatch.setattr(embedding, "monotonic", count().__next__)


@pytest.mark.parametrize(
    ("pattern", "topology", "congestion", "dilation"),
    [
        *[
            ("ring", grid, 1, 1)
            for grid in ("mesh:4x5", "mesh:5x4", "mesh:3x4x5", "torus:3x5", "hypercube:4")
        ],
        ("ring", "mesh:5x5", 2, 2),  # An odd mesh has no cycle through all its nodes.
        ("ring", "line:7", 2, 2),
        ("ring", "fattree:arity=4,levels=2", 2, 4),
        ("hypercube", "line:16", 10, 8),  # ⌊2P/3⌋, the cutwidth of a hypercube.
        ("hypercube", "mesh:8x8", 5, 4),
        ("binomial_tree", "hypercube:5", 1, 1),
        ("binary_tree", "mesh:3x1", 1, 1),
    ],
)
def test_textbook_embeddings_have_their_known_figures(pattern, topology, congestion, dilation):
    found = embed(pattern, topology)
    assert (found.congestion, found.dilation) == (congestion, dilation)


@pytest.mark.parametrize("topology", ["mesh:4x4", "fattree:arity=2,levels=4"])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_search_improves_a_random_placement_and_reports_it_truly(pattern, topology):
    start, found = (embed(pattern, topology, placement="random", budget=swaps) for swaps in (0, 1600))
    assert found.badness < start.badness
    host, nodes = resolve(topology), found.placement.nodes.tolist()
    edges = [(nodes[one], nodes[other]) for one, other in PATTERNS[pattern](host.ranks)]
    routes = [host.route(*ends) for edge in edges for ends in (edge, edge[::-1])]
    assert found.dilation == max(map(len, routes)) - 1
    assert found.congestion == max(Counter(hop for route in routes for hop in pairwise(route)).values())


def test_an_embedding_speeds_up_a_simulated_study():
    def time_us(placement):
        study = hl.Study(
            operation="allgather",
            algorithm="ring",
            topology="mesh:4x4",
            size="1MiB",
            origin="simulated",
            placement=placement,
        )
        return hl.run(study).table.time_us.item()

    assert time_us(embed("ring", "mesh:4x4").placement) < time_us("random")


@pytest.mark.parametrize(
    ("pattern", "options", "complaint"),
    [
        ("rng", {}, "Did you mean 'ring'"),
        ("hypercube", {}, "power of two"),
        ("ring", {"placement": [0] * 6}, "once"),
    ],
)
def test_a_mistake_is_named(pattern, options, complaint):
    with pytest.raises(hl.UsageError, match=complaint):
        embed(pattern, "mesh:2x3", **options)
