"""Talks to GitHub and GitHub Enterprise Server."""
