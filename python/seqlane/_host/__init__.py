"""The host's end of one connection: a sidecar, or a user's own client."""
