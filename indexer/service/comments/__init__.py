"""One comment on each new pull request that has a likely duplicate: its text, the plan, and the posting."""
