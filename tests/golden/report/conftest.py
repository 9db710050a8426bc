from pathlib import Path

import numpy as np
import pytest

import golden
from golden.fingerprint import keys
from golden.fingerprint.format import Fingerprint, Rate, encode
from golden.fingerprint.views import Tally
from golden.model.records import Call

DATA = Path(__file__).parents[3] / "data"


@pytest.fixture(scope="session")
def h100(tmp_path_factory):
    """The report on the recordings of a CPU and a GPU that come with the project, and its page."""
    page = tmp_path_factory.mktemp("h100") / "r.html"
    return golden.diff(DATA / "core.h5", DATA / "core.h100.h5", html=page), page


@pytest.fixture
def diff_draws(diff):
    """The report on one random case, from each side's draws. A draw from `limit` up breaks an exact rule."""

    def fingerprint(draws, limit):
        tally = Tally(500)
        tally.add(draws.reshape(-1, 500))
        rules = {keys.OUT_OF_RANGE: Rate(int((draws >= limit).sum()), draws.size, exact=True)} if limit else {}
        return draws[:4], encode(Fingerprint((tally.series(),), rules))

    def diff_draws(recorded, replayed, limit=None):
        sides = (fingerprint(draws, limit) for draws in (recorded, replayed))
        return diff({"a": (Call("torch.rand", random=True), np.ones(1), *sides)}, html="r.html")

    return diff_draws
