"""The workbench stores every run: here in a scratch folder, and not among the developer's own."""

import atexit
import os
import shutil
from tempfile import mkdtemp

# On import, since a JupyterLab that an earlier test starts keeps the environment that it found.
os.environ["HOPLAB_DATA"] = mkdtemp(prefix="hoplab-data-")
atexit.register(shutil.rmtree, os.environ["HOPLAB_DATA"], ignore_errors=True)
