"""Pull requests from GitHub's API. Importing `host` or `state` does not load `requests`."""
