from ..store.conftest import few_stores, server, shared_primary

__all__ = ["few_stores", "server", "shared_primary"]
