"""Files, GitHub and git. Each yields pull requests."""
