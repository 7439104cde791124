"""Choosing what serves an open: the resolver, providers, pools and retries."""
