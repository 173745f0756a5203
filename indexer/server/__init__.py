"""`prdup serve` runs these: the API, the pages, the webhook and the sync worker."""
