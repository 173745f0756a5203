"""Reads why a job of GitHub Actions runs, and answers its runner. Gitea's and Forgejo's are the same."""

import json
import os
from pathlib import Path

from indexer.errors import InputError
from indexer.model import Kind

# Only those who may write can cause these, so GitHub lets them save to the default branch's cache.
_TRUSTED = ("schedule", "workflow_dispatch", "repository_dispatch", "push")


class Job:
    """A job is one run of a workflow, perhaps for the item with `number`. It keeps no text of its event."""

    def __init__(self) -> None:
        try:
            self.repo, name = os.environ["GITHUB_REPOSITORY"], os.environ["GITHUB_EVENT_NAME"]
            event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
            pull, issue, home = (event.get(key) or {} for key in ("pull_request", "issue", "repository"))
            self.number = int((pull or issue).get("number", 0))
            is_fork = pull and (pull["head"]["repo"] or {}).get("id") != home["id"]
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            problem = "GITHUB_REPOSITORY, GITHUB_EVENT_NAME and GITHUB_EVENT_PATH must describe an event."
            raise InputError(f"{problem} Outside a workflow, use `prdup comment`.") from error
        self.kind: Kind = "pull" if pull or issue.get("pull_request") else "issue"
        self.is_scheduled, self.may_comment = name == "schedule", not is_fork or name == "pull_request_target"
        # Any other branch has a cache of its own, which counts against the quota too.
        is_default = os.environ.get("GITHUB_REF") == f"refs/heads/{home.get('default_branch')}"
        self.may_save = self.is_scheduled or (name in _TRUSTED and is_default)

    def log(self, text: str) -> None:
        """Print a line. A runner would obey `::command::` at its start, and `##[command]` anywhere."""
        print("prdup:", "".join(c if c.isprintable() and c not in "[]" else " " for c in text), flush=True)

    def finish(self, summary: str, cache_key: str) -> None:
        for name, text in (("GITHUB_STEP_SUMMARY", summary), ("GITHUB_OUTPUT", f"cache-key={cache_key}")):
            with Path(os.environ.get(name) or os.devnull).open("a", encoding="utf-8") as file:
                print(text, file=file)
