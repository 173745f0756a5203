"""What `prdup serve` runs: the API, the pages, the webhook and the sync worker."""
