"""The host's half: connections, sidecars, pools, and resolving refs to providers."""
