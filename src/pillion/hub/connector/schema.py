"""The versions of the connector's tables, under the rules of `pillion.hub.schema`."""

MIGRATIONS = [
    """
    CREATE TABLE oauth_clients (
        id TEXT PRIMARY KEY,
        metadata TEXT NOT NULL,  -- JSON
        used_at BIGINT NOT NULL
    );
    CREATE TABLE oauth_grants (  -- each lasts as long as its device
        device TEXT PRIMARY KEY,
        client TEXT NOT NULL,
        request TEXT NOT NULL  -- JSON, what the person approved
    );
    CREATE TABLE oauth_secrets (
        secret_hash BYTEA PRIMARY KEY,
        device TEXT NOT NULL,
        kind TEXT NOT NULL,
        spent SMALLINT NOT NULL,
        expires_at BIGINT NOT NULL
    );
    CREATE INDEX oauth_secrets_by_device ON oauth_secrets (device, kind)
    """,
]
