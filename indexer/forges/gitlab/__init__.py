"""Reads from and writes to GitLab."""
