"""Slurm's topology.conf: a tree of switches, or blocks."""

import re
from collections.abc import Hashable, Iterator
from itertools import product
from math import prod

from hoplab.errors import UsageError
from hoplab.formats.fabrics.base import MOST_NODES, Fabric, both_ways, numbered, statements, warn
from hoplab.formats.text import at_line

MARK = re.compile(r"^[ \t]*+(?:SwitchName|BlockName|BlockSizes)[ \t]*=", re.IGNORECASE | re.MULTILINE)
KEYS = ("switchname", "blockname", "nodes", "switches", "linkspeed", "blocksizes")
LONGEST_NAME = 255  # As in DNS.

_SETTING = re.compile(r'(\w++)[ \t]*+=[ \t]*+("[^"]*+"|(?:,[ \t]*+(?!\w+=)|\S)*+)[ \t]*+')
_ITEM = re.compile(r"((?:[^\[\],]|\[[^\[\]]*+\])*+)(?:,|$)")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def parse(text: str, name: str) -> Fabric:
    hosts: dict[Hashable, str] = {}
    switches: dict[Hashable, str] = {}
    links: dict[tuple[Hashable, Hashable], int] = {}  # With the line that states each.
    blocks = []
    for number, line in _joined(statements(text, MARK, name)):
        try:
            settings = _settings(line)
            if settings.keys() == {"blocksizes"}:
                continue
            label = settings.get("switchname") or settings.get("blockname")
            if not label:
                raise UsageError("this line names no switch. Begin it with SwitchName=.")
            if (switch := ("switch", label)) in switches:
                raise UsageError(f"{label} is defined twice. List all that it connects on one line.")
            switches[switch] = label
            blocks += [switch] * ("blockname" in settings)
            for host in expand(settings.get("nodes", ""), MOST_NODES - len(links)):
                hosts["host", host] = host
                links[switch, ("host", host)] = number
            for child in expand(settings.get("switches", ""), MOST_NODES - len(links)):
                if child == label or (("switch", child), switch) in links:
                    raise UsageError(f"{child} would be below itself. List each link at the upper switch.")
                links[switch, ("switch", child)] = number
        except UsageError as error:
            raise at_line(name, number, str(error)) from None
    for (_, below), number in links.items():
        if isinstance(below, tuple) and below not in hosts and below not in switches:
            raise at_line(name, number, f"the switch {below[1]} is never defined. Give it a SwitchName line.")
    if len(blocks) > 1:
        warn(f"{name} lists blocks, and not the switches. Each block is taken as a switch under one root.")
        switches["root"] = "root"
        links |= {("root", block): 0 for block in blocks}
    return numbered("Slurm", name, hosts, switches, both_ways(links))


def expand(hostlist: str, room: int = MOST_NODES) -> list[str]:
    """The names of a host list, in its order. They are counted first, so a slip costs no time.

    >>> expand("n[08-10,15],login")
    ['n08', 'n09', 'n10', 'n15', 'login']
    """
    names: list[str] = []
    at = 0
    while at < len(hostlist):
        if not (item := _ITEM.match(hostlist, at)):
            raise UsageError(f"the brackets of {hostlist!r:.60} do not pair up. Write ranges as n[1-4,8].")
        at = item.end()
        parts = re.split(r"[\[\]]", item[1])
        texts, choices = parts[::2], [[_range(one) for one in part.split(",")] for part in parts[1::2]]
        if sum(map(len, texts)) + len(choices) > LONGEST_NAME:
            raise UsageError(f"the name {item[1]!r:.40} is too long. Separate names with commas.")
        if len(names) + prod(sum(len(span) for span, _ in choice) for choice in choices) > room:
            raise UsageError(f"{item[1]!r:.60} goes over the limit of {MOST_NODES:,} names. Check the range.")
        numbers = [[f"{n:0{width}}" for span, width in choice for n in span] for choice in choices]
        if item[1]:
            names += ("".join(map(str.__add__, texts, (*chosen, ""))) for chosen in product(*numbers))
    return names


def _range(text: str) -> tuple[range, int]:
    """The numbers, and the width to pad them to."""
    match = _RANGE.fullmatch(text)
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise UsageError(f"{text!r:.40} is not a rising range. Write ranges as n[1-4,8].")
    return range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])


def _settings(line: str) -> dict[str, str]:
    settings, at = {}, 0
    while at < len(line):
        match = _SETTING.match(line, at)
        if not match or (key := match[1].lower()) not in KEYS or key in settings:
            raise UsageError(
                f"cannot read {line[at:]!r:.40}. Write SwitchName=s1 Nodes=n[1-4], or Switches=."
            )
        settings[key], at = "".join(match[2].strip('"').split()), match.end()
    return settings


def _joined(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """A backslash continues a line."""
    for number, line in lines:
        parts = [line]
        while parts[-1].endswith("\\"):
            parts[-1] = parts[-1][:-1]
            parts.append(next(lines, (0, ""))[1])
        yield number, " ".join(parts).strip()
