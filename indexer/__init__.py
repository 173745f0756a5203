"""Find duplicate pull requests."""
