"""Reads pull requests from files and from git."""
