"""A pull request becomes bags of terms, one for each field."""
