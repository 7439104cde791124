"""The table of a connection's streams, and `Router`, its public interface."""
