"""The control link, and the printed lines that it carries."""

import threading
from contextlib import closing
from dataclasses import replace
from multiprocessing import AuthenticationError

import pytest

from hoplab.cluster import output
from hoplab.cluster.link import Link, Message, News, Switchboard


@pytest.fixture
def switchboard():
    with closing(Switchboard("127.0.0.1")) as switchboard:
        done = threading.Event()

        def answer():
            while not done.wait(0.01):
                switchboard.answer()

        thread = threading.Thread(target=answer)
        thread.start()
        yield switchboard
        done.set()
        thread.join()


def test_only_the_secret_opens_a_link_and_hanging_up_is_news(switchboard):
    with pytest.raises(AuthenticationError):
        Link.dial(replace(switchboard.address, secret=b"a guess"), rank=0)
    with closing(Link.dial(switchboard.address, rank=1)) as link:
        link.send(Message(News.LEFT, 1, 5))
    assert switchboard.inbox.get(timeout=30) == Message(News.LEFT, 1, 5)
    assert switchboard.inbox.get(timeout=30) == Message(News.GONE, 1, body="died")
    assert list(switchboard.links) == [1]


def test_output_is_forwarded_in_whole_lines():
    lines = []
    stream = output.LineForwarder(lines.extend)
    for piece in ("a", " b\n\nc", "\n", "d"):
        stream.write(piece)
    assert lines == ["a b", "", "c"]
    stream.finish_line()
    assert lines == ["a b", "", "c", "d"]


def test_a_flood_of_output_is_cut_off_with_a_note():
    lines = []
    stream = output.LineForwarder(lines.extend)
    for _ in range(3):
        stream.write("x\n" * output.MAX_LINES)
    assert lines[:-1] == ["x"] * output.MAX_LINES
    assert "too much" in lines[-1]
