"""`python -m hoplab.course [NN]`, in a checkout: writes the labs' notebooks from their sources."""

import sys

from hoplab import resources
from hoplab.course.sources import built
from hoplab.errors import UsageError

if __name__ == "__main__":
    try:
        notebooks = built(resources.notebooks().parent, *sys.argv[1:2])
    except UsageError as error:
        sys.exit(f"hoplab: {error}")
    if not notebooks:
        sys.exit("hoplab: found no such source in course/labs. Work in a checkout, and name a lab as 07.")
    for path, text in notebooks.items():
        path.write_text(text, encoding="utf-8")
