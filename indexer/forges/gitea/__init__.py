"""Reads from and writes to Gitea and Forgejo."""
