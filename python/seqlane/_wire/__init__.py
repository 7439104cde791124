"""The protocol's names and extensions, which the host and `serve` share."""
