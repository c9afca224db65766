import pytest


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Writes the server's settings, with a folder of cores that no other test's Lab knows."""

    def settle(text=""):
        (tmp_path / "server.toml").write_text(f'folder = "{tmp_path / "cores"}"\n{text}')

    monkeypatch.setenv("HOPLAB_SERVER", str(tmp_path / "server.toml"))
    settle()
    return settle
