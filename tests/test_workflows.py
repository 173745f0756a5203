"""The action, its example workflow, and our own workflow."""

import re

from tests.conftest import ROOT

FIRST_ON_NODE_24 = {"checkout": 5, "setup-python": 6, "cache": 5}


def test_no_action_runs_on_node_20():
    texts = "".join((ROOT / name).read_text("utf-8") for name in ("action.yml", ".github/workflows/ci.yml"))
    used = re.findall(r"uses: actions/([\w-]+)\S*@v(\d+)", texts)
    assert used and [one for one in used if int(one[1]) < FIRST_ON_NODE_24[one[0]]] == []
