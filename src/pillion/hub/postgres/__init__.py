"""The store on PostgreSQL, which any number of nodes may share."""

from pillion.hub.postgres.store import open_store

__all__ = ["open_store"]
