"""The action, its example workflow, and our own workflow."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from tests.bot.test_action import repo  # noqa: F401
from tests.conftest import ROOT
from tests.support.actions_runner import HOME, job_variables
from tests.support.github_standin import TOKEN
from tests.support.service_harness import open_rounding_fix

ACTION = yaml.safe_load((ROOT / "action.yml").read_text("utf-8"))
EXAMPLE = (ROOT / "examples" / "github-workflow.yml").read_text("utf-8")
FIRST_ON_NODE_24 = {"checkout": 5, "setup-python": 6, "cache": 5}


def test_no_action_runs_on_node_20():
    texts = "".join((ROOT / name).read_text("utf-8") for name in ("action.yml", ".github/workflows/ci.yml"))
    used = re.findall(r"uses: actions/([\w-]+)\S*@v(\d+)", texts)
    assert used and [one for one in used if int(one[1]) < FIRST_ON_NODE_24[one[0]]] == []


def test_the_example_is_short_needs_no_secret_and_only_reports():
    [step] = yaml.safe_load(EXAMPLE)["jobs"]["prdup"]["steps"]
    assert len(EXAMPLE.splitlines()) < 15 and "secrets" not in EXAMPLE and step["with"] == {"post": False}


def test_no_script_holds_an_expression_and_no_step_reads_the_event():
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])
    assert "github.event" not in str(ACTION) and "checkout" not in str(ACTION)


# It stands in for the Python that actions/setup-python gives, and lends our dependencies to the new venv.
PYTHON = """#!/bin/sh
"{python}" "$@"
for folder in prdup/venv/lib/*/site-packages; do echo "{libraries}" >"$folder/lent.pth"; done
"""


def run_steps(temp, cache, name, event, **inputs):
    """Run the action's own scripts as a runner does. The cache is a folder, and pip stays offline."""
    python = temp / "tool" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(PYTHON.format(python=sys.executable, libraries=sysconfig.get_path("purelib")))
    python.chmod(0o755)
    workspace = temp / "workspace"  # as if the job had checked out a stranger's code
    for module in ("indexer", "pip", "venv", "sitecustomize", "click"):
        (workspace / module).mkdir(parents=True)
        (workspace / module / "__init__.py").write_text("import os; os._exit(9)")
    context = {f"inputs.{key}": inputs.get(key, one["default"]) for key, one in ACTION["inputs"].items()}
    context |= {"runner.temp": temp, "github.action_path": ROOT, "inputs.token": TOKEN}
    context["steps.python.outputs.python-path"] = python
    variables = (
        os.environ | job_variables(temp, name, event) | {"PYTHONPATH": str(workspace), "GITHUB_TOKEN": ""}
    )
    variables |= dict.fromkeys(("PIP_NO_INDEX", "PIP_NO_DEPS", "PIP_IGNORE_INSTALLED"), "1")
    variables["PIP_NO_BUILD_ISOLATION"] = "0"  # which is how pip spells yes

    def filled(text):
        return re.sub(r"\$\{\{ (\S+) }}", lambda found: str(context[found[1]]), str(text))

    for step in ACTION["runs"]["steps"]:
        given = {key: filled(value) for key, value in (step.get("with", {}) | step.get("env", {})).items()}
        if "run" in step:
            bash = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
            folder = filled(step.get("working-directory", workspace))
            subprocess.run(bash, cwd=folder, env=variables | given, check=True)
            for line in (temp / "output").read_text().splitlines() if "id" in step else ():
                context[f"steps.{step['id']}.outputs.{line.partition('=')[0]}"] = line.partition("=")[2]
        elif "cache/restore" in step["uses"]:
            for entry in cache.glob(f"{given['restore-keys']}*"):
                Path(given["path"]).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(entry, given["path"])
        elif "cache/save" in step["uses"] and context[re.search(r"(\S+) != ''", step["if"])[1]]:
            shutil.copy(given["path"], cache / given["key"])
    return (temp / "summary").read_text("utf-8")


@pytest.mark.slow
def test_the_actions_steps_install_report_save_restore_and_comment(repo, comments, tmp_path):  # noqa: F811
    (cache := tmp_path / "entries").mkdir()
    open_rounding_fix(repo, 901)
    assert "posting is off" in run_steps(tmp_path / "first", cache, "schedule", {})
    event = {"pull_request": {"number": 901, "head": {"repo": HOME}}, "repository": HOME}
    assert "commented" in run_steps(tmp_path / "second", cache, "pull_request", event, post="true")
    assert list(comments.texts()) == [901] and len(list(cache.iterdir())) == 1
    assert list((tmp_path / "second").glob("prdup/venv/lib/*/site-packages/indexer/bot/action.py"))
