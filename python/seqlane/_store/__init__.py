"""Replies that outlive their readers. The core keeps the chunks, and this runs the sources."""
