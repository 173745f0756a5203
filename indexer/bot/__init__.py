"""The bot keeps one comment on each new pull request that has a likely duplicate."""
