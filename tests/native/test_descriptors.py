import os
from pathlib import Path

import pytest

from hoplab.native import descriptors, system


@pytest.mark.skipif(not system.LINUX, reason="needs Linux's memfd")
def test_a_python_built_without_memfd_create_still_gets_a_memfd(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with os.fdopen(descriptors.anonymous_file("probe", 4096), "rb") as file:
        assert str(Path(f"/proc/self/fd/{file.fileno()}").readlink()).startswith("/memfd:probe")
        assert (file.read(), os.get_inheritable(file.fileno())) == (bytes(4096), False)
