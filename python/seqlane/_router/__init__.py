"""The stream table, and the `Stream` and `Router` that face the user."""
