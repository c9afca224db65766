"""Run every study in studies/ on this machine, and rewrite results/: `python datasets/regenerate.py`."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import hoplab as hl
from hoplab.units import format_size

HERE = Path(__file__).resolve().parent
PREVIEWED = "apis"  # The workbench shows its picture before the first run.
INTRODUCTION = """# Reference results

`python datasets/regenerate.py` writes this folder from the studies in `../studies`. Each file holds its
table, raw samples, study, machine and versions. `hl.load` opens one, and so does the workbench's tab
*Past runs*. `preview.svg` is `apis.db` as a picture.

| file | points | origin | date | the command that makes it alone |
|---|---|---|---|---|
"""


def entry(name: str, results: hl.Results) -> str:
    table = results.table
    origins = ", ".join(table["origin"].unique())
    command = f"hoplab run datasets/studies/{name}.toml --save {name}.db"
    points = f"{(table['status'] == 'ok').sum()} of {len(table)}"
    return f"| `{name}.db` | {points} | {origins} | {results.records[0].started[:10]} | `{command}` |\n"


def hardware(results: hl.Results) -> str:
    machine = results.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"\nMeasured on: {machine['cpu']}, {machine['usable_cpus']} usable CPUs, "
        f"{format_size(machine['memory_bytes'])}, {machine['system']}.\n\nVersions: {versions}.\n"
    )


def main() -> None:
    """The old results stay until all the new ones are made."""
    with TemporaryDirectory() as draft, hl.Lab() as lab:
        made = {
            study.stem: lab.run(hl.Study.from_toml(study), save=Path(draft, f"{study.stem}.db"))
            for study in sorted((HERE / "studies").glob("*.toml"))
        }
        made[PREVIEWED].save_figure(Path(draft, "preview.svg"), width=7.5)
        entries = "".join(entry(name, results) for name, results in made.items())
        Path(draft, "README.md").write_text(INTRODUCTION + entries + hardware(made[PREVIEWED]))
        shutil.rmtree(HERE / "results", ignore_errors=True)
        (HERE / "results").mkdir()
        for file in Path(draft).iterdir():
            shutil.copy(file, HERE / "results")


if __name__ == "__main__":
    main()
