"""Whole programs to watch at work. Each is imported, and started, only when it is chosen."""

from collections.abc import Callable
from html import escape
from typing import NamedTuple, Protocol

from ipywidgets import HTML, HBox, VBox, Widget

from hoplab.dashboard.chips import Chips, Option
from hoplab.dashboard.session import Session
from hoplab.dashboard.tabs import Tab
from hoplab.errors import HoplabError
from hoplab.lab import Lab


class Panel(Protocol):
    @property
    def root(self) -> Widget: ...

    def stop(self) -> None: ...


class Application(NamedTuple):
    name: str
    question: str
    summary: str
    make: Callable[[Lab, Callable[[str], None]], Panel]  # Of the Lab, and where to say what takes time.


def _atlas(lab: Lab, on_progress: Callable[[str], None]) -> Panel:
    from hoplab.apps.atlas.maps import open_map
    from hoplab.dashboard.atlas.panel import DEMO_NAME, Atlas

    return Atlas(open_map(None, on_progress), DEMO_NAME, lab)


APPLICATIONS = (
    Application(
        "Atlas",
        "How many threads does a huge map need?",
        "Pan and zoom a map of JPEG tiles. Threads on the engines decode each view and send its pieces "
        "through pCoR. For a map of your own, run hl.atlas(folder_or_image) in a cell.",
        _atlas,
    ),
)


class Applications(Tab):
    title = "Applications"
    order = 65

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.root = VBox(layout={"gap": "10px", "margin": "6px 0 10px"})
        self.panels: dict[str, Panel] = {}
        self._chosen: Application | None = None

    def update(self) -> None:
        if not self.root.children:
            self._chips, self._caption = Chips("Applications", self.choose), HTML()
            self._bar = HBox([self._chips, self._caption], layout={"gap": "14px", "align_items": "center"})
            self._chips.offer(_options())
            self.root.children = [self._bar, HTML("".join(map(_card, APPLICATIONS)))]

    def choose(self, application: Application) -> None:
        if application is self._chosen:
            return
        if self._chosen:
            self.panels[self._chosen.name].stop()  # Calls on a Lab take turns.
        self._chosen = None
        self._chips.offer(_options(), [application])
        try:
            if application.name not in self.panels:
                self._say("Opening")
                self.panels[application.name] = application.make(self.session.lab, self._say)
        except HoplabError as error:
            self._caption.value = ""
            body = HTML(f'<div class="hl-note hl-error">{escape(str(error))}</div>')
        else:
            self._chosen, self._caption.value = application, application.question
            body = self.panels[application.name].root
        self.root.children = [self._bar, body]

    def _say(self, progress: str) -> None:
        self._caption.value = f"{escape(progress)}…"


def _options() -> list[Option]:
    return [Option(one, one.name, one.question) for one in APPLICATIONS]


def _card(application: Application) -> str:
    return (
        f'<p style="max-width: 46em; margin: 14px 0"><b>{application.name}: {application.question}</b><br>'
        f'<span style="color: var(--hl-muted)">{application.summary}</span></p>'
    )
