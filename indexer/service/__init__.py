"""The HTTP service over `Index`, its client, and the comments that it keeps on GitHub."""
