"""The results as numbers."""

from html import escape

from ipywidgets import HTML

from hoplab.dashboard.session import Session
from hoplab.dashboard.tabs import Tab
from hoplab.plots.chart import Row, describe, records
from hoplab.plots.quantities import format_bandwidth
from hoplab.units import format_time

MOST_ROWS = 500  # The whole table is sent again with each batch.
FIELDS = ("origin", "api", "algorithm", "topology", "ranks", "size_bytes")
FLAGS = ("verified", "oversubscribed", "disturbed")


class Table(Tab):
    title = "Table"
    order = 90

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.root = HTML().add_class("hl-table")

    def update(self) -> None:
        table = self.session.table
        if table.empty:
            self.root.value = '<div class="hl-empty">A run fills this table.</div>'
            return
        rows = [_cells(row) for row in records(table.head(MOST_ROWS))]
        columns = [column for column in rows[0] if any(row[column] for row in rows)]
        head = "".join(f"<th>{column}</th>" for column in columns)
        body = "".join(
            "<tr>" + "".join(f"<td>{escape(row[column])}</td>" for column in columns) + "</tr>"
            for row in rows
        )
        more = f"<p>The first {MOST_ROWS} of {len(table):,} rows. <code>.results.table</code> has all.</p>"
        self.root.value = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>" + more * (
            len(table) > MOST_ROWS
        )


def _cells(row: Row) -> dict[str, str]:
    time_us, low, high = row["time_us"], row["ci_low_us"], row["ci_high_us"]
    notes = [describe(row, "mood"), *(flag for flag in FLAGS if row.get(flag))]
    return {field.removesuffix("_bytes"): describe(row, field) for field in FIELDS} | {
        "time": "" if time_us is None else format_time(time_us),
        "95% interval": f"{format_time(low)} to {format_time(high)}" if low and high and low < high else "",
        "bandwidth": format_bandwidth(row["bandwidth_mb_s"]) if row["bandwidth_mb_s"] else "",
        "notes": ", ".join(filter(None, notes)) if row["status"] == "ok" else row["status"],
    }
