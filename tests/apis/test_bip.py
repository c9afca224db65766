import numpy as np
import pytest

import hoplab as hl
from tests.transports import labs

over = labs.over

SHORT_WORDS = 256


@hl.kernel(api="bip")
def queue_by_tag(bip):
    word = np.zeros(2, np.int32)
    found = []
    if bip.rank:
        for index in range(3):
            word[0] = 10 * bip.rank + index
            bip.tsend(0, 5, word[:1])
        bip.send(0, np.zeros(1, np.float64))
    else:
        for _ in range(bip.size - 1):  # These were sent last.
            found.append((bip.recv(word), 0, 0))
        for _ in range(3 * (bip.size - 1)):
            words, source = bip.trecvx(5, word)
            found.append((words, source, np.int64(word[0])))
        found.append((bip.tprobe(5, word), 0, 0))
    return found


def test_a_tag_picks_a_queue_that_all_sources_share_and_lengths_count_words(lab):
    found = lab.call(queue_by_tag)[0]
    assert [words for words, _, _ in found] == [2] * 3 + [1] * 9 + [-1]
    for rank in (1, 2, 3):
        assert [value for _, source, value in found if source == rank] == [10 * rank + i for i in range(3)]


@hl.kernel(api="bip")
def both_send_first(bip, words, blocking):
    other, out, got = 1 - bip.rank, bip.empty(words, np.int32), np.zeros(words + 1, np.int32)
    for index in range(words):
        out[index] = index + bip.rank
    if blocking:
        bip.tsend(other, 9, out)
        length = bip.trecv(9, got)
    else:
        sending = bip.tisend(other, 9, out)
        receiving, length = bip.tirecv(9, got), -1
        while length < 0:
            length = bip.rtest(receiving)
        while not bip.stest(sending):
            pass
    return length, got


def assert_exchanged(lab, words, blocking):
    for rank, (length, got) in enumerate(lab.call(both_send_first, words, blocking, ranks=2)):
        assert length == words
        assert np.array_equal(got, np.r_[np.arange(words) + 1 - rank, 0])


def test_a_short_send_is_queued_but_a_long_one_waits_for_its_receive(lab):
    assert_exchanged(lab, SHORT_WORDS, blocking=True)
    with pytest.raises(hl.DeadlockError, match="rank 1 to post a receive with tag 9"):
        lab.call(both_send_first, SHORT_WORDS + 1, True, ranks=2)


@pytest.mark.parametrize("words", [0, SHORT_WORDS + 1, 300_000])
def test_isend_lets_long_messages_cross(over, words):
    assert_exchanged(over, words, blocking=False)


@hl.kernel(api="bip")
def probe_a_long_message(bip):
    long, signal = np.zeros(SHORT_WORDS + 1, np.int32), np.zeros(1, np.int32)
    if bip.rank == 0:
        bip.tsend(1, 1, signal)
        bip.tsend(1, 1, long)
        return 0, 0, 0
    first, later = -1, -1
    while first < 0:
        first = bip.tprobe(1, long)
    for _ in range(100):
        later = max(later, bip.tprobe(1, long))
    return first, later, bip.trecv(1, long)


def test_a_probe_takes_only_short_messages(lab):
    assert lab.call(probe_a_long_message, ranks=2)[1] == (1, -1, SHORT_WORDS + 1)


@hl.kernel(api="bip")
def break_rule(bip, rule):
    word, long = np.zeros(1, np.int32), np.zeros(1000, np.int32)
    if bip.rank == 1:
        if rule == 2 or rule == 3:
            bip.send(0, long[:2] if rule == 2 else long)
    elif rule == 0:
        bip.isend(1, word)
        bip.tsend(1, 3, word)
    elif rule == 1:
        bip.tirecv(3, word)
        bip.tirecv(4, word)
        bip.trecv(4, word)
    elif rule == 2 or rule == 3:
        bip.recv(word)
    elif rule == 4:
        bip.send(1, np.zeros(5, np.uint8))
    elif rule == 5:
        bip.send(0, word)
    elif rule == 6:
        bip.tsend(1, 256, word)
    elif rule == 7:
        bip.rwait(3)
    elif rule == 8:
        request = bip.isend(1, word)
        bip.swait(request)
        bip.swait(request)
    else:
        bip.send(2, word)


RULES = [
    "one pending send in all",
    "one pending receive per tag, and tag 4",
    "sent 2 words with tag 0, and the array holds 1",
    "sent 1000 words with tag 0, and the array holds 1",
    "4-byte words",
    "cannot send to itself",
    "tags are 0 to 255",
    "no BIP receive with the id 3",
    "no BIP send",
    "no rank 2",
]


@pytest.mark.parametrize("rule", RULES)
def test_a_broken_rule_is_named(lab, rule):
    with pytest.raises(hl.HoplabError, match=rule):
        lab.call(break_rule, RULES.index(rule), ranks=2)
