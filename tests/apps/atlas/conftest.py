from itertools import product

import pytest

from hoplab.apps.atlas import terrain


@pytest.fixture(autouse=True)
def data_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOPLAB_DATA", str(folder := tmp_path_factory.mktemp("data")))
    return folder


@pytest.fixture(scope="session")
def picture():
    """A coast, of a size that no tile divides."""
    return terrain.paint(7, 5700, 2000, 700, 500)


@pytest.fixture
def cut(picture, tmp_path):
    """Writes the picture as tiles, and returns their folder."""

    def cut(name="{row}_{column}.jpg", side=128, first=0, image=picture):
        for y, x in product(range(0, image.height, side), range(0, image.width, side)):
            path = tmp_path / name.format(row=first + y // side, column=first + x // side)
            path.parent.mkdir(parents=True, exist_ok=True)
            box = x, y, min(x + side, image.width), min(y + side, image.height)
            image.crop(box).save(path, "JPEG", quality=95, subsampling=0)
        return tmp_path

    return cut
