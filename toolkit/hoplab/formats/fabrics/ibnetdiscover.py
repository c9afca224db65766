"""An InfiniBand fabric as ibnetdiscover prints it: node by node, or with -p one port a line."""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from hoplab.formats.fabrics.base import Fabric, both_ways, natural, numbered, warn

_END = r"(CA|SW|RT)[ \t]++\d++[ \t]++(\d++)[ \t]++0x([0-9a-f]{1,16})\b"
_RECORD = r'(Switch|Ca|Hca|Rt)[ \t]++\d++[ \t]++"[SHR]-([0-9a-f]{1,16})"'
MARK = re.compile(rf"^[ \t]*+(?:{_END}|{_RECORD})", re.IGNORECASE | re.MULTILINE)

_NODE = re.compile(_RECORD, re.IGNORECASE)
_PEER = re.compile(r'\[(\d++)\][^"]*+"([SHR])-([0-9a-f]{1,16})"\[(\d++)\]', re.IGNORECASE)
_PORT = re.compile(rf"{_END}(?:[^'-]*+-[ \t]++{_END})?", re.IGNORECASE)
HOST_KINDS = ("CA", "HCA", "H")
NOT_A_HOST = "aggregation node"  # SHARP's reduction engine, inside a switch.

Port = tuple[int, str]  # A node's GUID, and its port's number.


@dataclass
class _Found:
    is_host: dict[int, bool] = field(default_factory=dict)
    descriptions: dict[int, str] = field(default_factory=dict)
    cables: dict[tuple[Port, Port], None] = field(default_factory=dict)  # Each is printed from both ends.

    def node(self, kind: str, guid_text: str, description: str) -> int:
        guid = int(guid_text, 16)
        self.is_host.setdefault(guid, kind.upper() in HOST_KINDS)
        self.descriptions[guid] = self.descriptions.get(guid) or description.strip()
        return guid

    def cable(self, one: Port, other: Port) -> None:
        self.cables[min(one, other), max(one, other)] = None


def parse(text: str, name: str) -> Fabric:
    found, here, unread = _Found(), None, []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if record := _NODE.match(line):
            here = found.node(record[1], record[2], _quoted(line[record.end() :], '"')[0])
        elif here is not None and (peer := _PEER.match(line)):
            there = found.node(peer[2], peer[3], _quoted(line[peer.end() :], '"')[0])
            found.cable((here, peer[1]), (there, peer[4]))
        elif port := _PORT.match(line):
            near, far, *_ = _quoted(line[port.end() :], "'")
            guid = found.node(port[1], port[3], near)
            if port[4]:
                found.cable((guid, port[2]), (found.node(port[4], port[6], far), port[5]))
            elif not near and not line.endswith("''"):
                unread.append(number)
        elif re.match(r"\[\d+\][ \t(]*+[\"0-9a-f]|(?:Switch|Ca)[ \t]+\d", line):
            unread.append(number)
            here = here if line.startswith("[") else None  # Its ports are not those of the node before it.
    if unread:
        warn(f"{name}, line {unread[0]}: skipped an incomplete line ({len(unread)} in all).")
    labels = _labels(found.descriptions)
    order = sorted(labels, key=lambda guid: natural(labels[guid]))
    hosts: dict[Hashable, str] = {guid: labels[guid] for guid in order if found.is_host[guid]}
    switches: dict[Hashable, str] = {guid: labels[guid] for guid in order if not found.is_host[guid]}
    for guid in order:
        if NOT_A_HOST in labels[guid].lower():
            hosts.pop(guid, None)
    kept = hosts.keys() | switches.keys()
    links = [(one, other) for (one, _), (other, _) in found.cables if one in kept and other in kept]
    return numbered("ibnetdiscover", name, hosts, switches, both_ways(links))


def _quoted(text: str, quote: str) -> list[str]:
    return [*text.split(quote)[1::2], "", ""]


def _labels(descriptions: dict[int, str]) -> dict[int, str]:
    """Adapters often keep their maker's description, so a shared one gets the GUID too."""
    uses = Counter(descriptions.values())
    return {
        guid: text if text and uses[text] == 1 else f"{text} {guid:#018x}".lstrip()
        for guid, text in descriptions.items()
    }
