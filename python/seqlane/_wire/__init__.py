"""The protocol without I/O: frames, the handshake and the calls in flight."""
