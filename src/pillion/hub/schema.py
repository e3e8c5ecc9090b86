"""The store's versions. A released migration never changes: add another to the list.

It keeps to the SQL that SQLite and PostgreSQL share, and to WITHOUT ROWID, which PostgreSQL is
spared. Semicolons part the statements, so a comment holds none. Times are epoch ms.
"""

from pillion.errors import UsageError
from pillion.hub.connector import schema as connector
from pillion.hub.store import Tx, fact, set_fact
from pillion.hub.web import schema as website
from pillion.rooms.protocol import new_id

MIGRATIONS = [
    """
    CREATE TABLE accounts (
        id TEXT PRIMARY KEY,
        handle TEXT UNIQUE,
        created_at BIGINT NOT NULL,
        disabled_at BIGINT
    );
    CREATE TABLE attempts (
        name TEXT PRIMARY KEY,
        made BIGINT NOT NULL,
        ends_at BIGINT NOT NULL
    );
    CREATE TABLE devices (
        token_hash BYTEA PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        account TEXT NOT NULL,
        label TEXT NOT NULL,
        created_at BIGINT NOT NULL,
        expires_at BIGINT NOT NULL
    ) WITHOUT ROWID;
    CREATE INDEX devices_by_account ON devices (account);
    CREATE TABLE logins (
        device_code_hash BYTEA PRIMARY KEY,
        user_code TEXT NOT NULL UNIQUE,
        state TEXT NOT NULL,
        account TEXT,
        expires_at BIGINT NOT NULL,
        address TEXT,
        label TEXT
    );
    CREATE TABLE rooms (
        id TEXT PRIMARY KEY,
        owner TEXT NOT NULL,
        name TEXT NOT NULL,
        description TEXT NOT NULL,
        code TEXT UNIQUE,  -- null once the room is deleted
        seq BIGINT NOT NULL DEFAULT 0
    ) WITHOUT ROWID;
    CREATE INDEX rooms_by_owner ON rooms (owner);
    CREATE TABLE bans (
        room TEXT NOT NULL,
        account TEXT NOT NULL,
        PRIMARY KEY (room, account)
    );
    CREATE TABLE members (
        id TEXT PRIMARY KEY,
        room TEXT NOT NULL,
        account TEXT NOT NULL,
        address TEXT NOT NULL,
        host TEXT NOT NULL,
        conversation TEXT NOT NULL,
        repo TEXT NOT NULL,
        branch TEXT NOT NULL,
        intro TEXT NOT NULL,
        joined_seq BIGINT NOT NULL,
        joined_at BIGINT NOT NULL,
        left_at BIGINT,
        active_at BIGINT NOT NULL,
        read_seq BIGINT NOT NULL,
        earlier_read_seq BIGINT NOT NULL,  -- where the batch read last began
        allowance DOUBLE PRECISION NOT NULL,  -- the send bucket, as it was at allowance_at
        allowance_at BIGINT NOT NULL
    );
    CREATE UNIQUE INDEX present_addresses ON members (room, address) WHERE left_at IS NULL;
    CREATE UNIQUE INDEX present_conversations ON members (room, conversation, host, account)
        WHERE left_at IS NULL;
    CREATE INDEX members_by_account ON members (account, room, left_at);
    CREATE TABLE links (
        member TEXT NOT NULL,
        firm SMALLINT NOT NULL,
        id TEXT NOT NULL,
        room TEXT NOT NULL,
        node BIGINT NOT NULL,
        state TEXT NOT NULL,
        PRIMARY KEY (member, firm)
    ) WITHOUT ROWID;
    CREATE INDEX links_by_node ON links (node);
    CREATE TABLE messages (
        room TEXT NOT NULL,
        seq BIGINT NOT NULL,
        id TEXT NOT NULL,
        sender TEXT NOT NULL,
        recipients TEXT NOT NULL,  -- member ids, with spaces between
        dm SMALLINT NOT NULL,
        to_room SMALLINT NOT NULL,
        reply_to TEXT,
        kind TEXT NOT NULL,
        created_at BIGINT NOT NULL,
        deleted_at BIGINT,
        meta TEXT,
        body BYTEA NOT NULL,  -- UTF-8. It may hold NUL, which PostgreSQL's text cannot
        PRIMARY KEY (room, seq),
        UNIQUE (room, id)
    );
    CREATE INDEX public_messages ON messages (room, seq) WHERE dm = 0;
    CREATE INDEX messages_by_sender ON messages (sender, seq);
    CREATE INDEX replies ON messages (room, reply_to, seq) WHERE reply_to IS NOT NULL;
    CREATE TABLE deliveries (
        member TEXT NOT NULL,
        seq BIGINT NOT NULL,
        sender TEXT NOT NULL,
        wakes SMALLINT NOT NULL,
        deleted SMALLINT NOT NULL DEFAULT 0,
        PRIMARY KEY (member, seq)
    ) WITHOUT ROWID;
    CREATE TABLE backlog (
        member TEXT NOT NULL,
        sender TEXT NOT NULL,
        unread BIGINT NOT NULL,
        oldest BIGINT NOT NULL,
        newest BIGINT NOT NULL,
        newest_waking BIGINT NOT NULL,
        PRIMARY KEY (member, sender)
    ) WITHOUT ROWID;
    CREATE TABLE expired (
        sender TEXT NOT NULL,
        told SMALLINT NOT NULL DEFAULT 0,
        message TEXT NOT NULL,
        member TEXT NOT NULL,
        expired_at BIGINT NOT NULL
    );
    CREATE INDEX expired_by_sender ON expired (sender, told)
    """,
]


async def migrate(tx: Tx, place: object) -> None:
    """Bring the tables up to date. The store lets one process at a time do this."""
    await tx.write("CREATE TABLE IF NOT EXISTS hub_facts (name TEXT PRIMARY KEY, value TEXT)")
    if not await fact(tx, "id"):
        await set_fact(tx, "id", new_id("h"))
    for name, migrations in (
        ("version", MIGRATIONS),
        ("website_version", website.MIGRATIONS),
        ("connector_version", connector.MIGRATIONS),
    ):
        version = int(await fact(tx, name) or 0)
        if version > len(migrations):
            raise UsageError(f"{place} was written by a newer Pillion. Update Pillion to use it.")
        for number, migration in enumerate(migrations[version:], version + 1):
            for statement in filter(str.strip, migration.split(";")):
                await tx.write(statement)
            await set_fact(tx, name, str(number))
