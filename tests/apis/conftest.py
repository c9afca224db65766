import pytest

ABILITIES = ("window", "window_end", "pid", "share_in", "share_out")


def swap_abilities(comm, given):
    """Set what each rank's transport can do beyond packets, and return what it could."""
    peers = [comm.endpoint.peers.at(rank) for rank in range(comm.size)]
    before = [{name: getattr(peer, name) for name in ABILITIES} for peer in peers]
    for peer in peers:
        peer.update(**(given[comm.rank][peer.rank] if given else dict.fromkeys(ABILITIES, 0)))
    return before


@pytest.fixture(params=["mapped", "packets alone"])
def any_lab(request, lab):
    """`lab`, and then `lab` with a transport that can neither map nor copy another rank's memory."""
    if request.param == "mapped":
        yield lab
    else:
        before = lab.call(swap_abilities, None)
        yield lab
        lab.call(swap_abilities, before)
