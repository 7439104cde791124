"""What model APIs say of a failure over HTTP, read from endpoints and written to clients."""
