//! Server-sent events, read and written.
