"""The versions of the website's tables, under the rules of `pillion.hub.schema`."""

MIGRATIONS = [
    """
    CREATE TABLE people (  -- the accounts that can sign in
        account TEXT PRIMARY KEY,
        admin SMALLINT NOT NULL,
        password_hash TEXT,
        identity_hash BYTEA UNIQUE  -- of the OpenID issuer and subject
    );
    CREATE TABLE sessions (
        cookie_hash BYTEA PRIMARY KEY,
        device TEXT NOT NULL UNIQUE
    );
    CREATE TABLE passes (  -- one-time links
        secret_hash BYTEA PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        kind TEXT NOT NULL,
        account TEXT,  -- whom it is for, or of an invitation whom it is from
        admin SMALLINT NOT NULL,
        note TEXT NOT NULL,
        expires_at BIGINT NOT NULL
    )
    """,
]
