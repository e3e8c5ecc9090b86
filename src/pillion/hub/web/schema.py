"""The versions of the website's tables, under the rules of `pillion.hub.schema`."""

MIGRATIONS: list[str] = []
