import copy
import json
import random
import shlex
from typing import Annotated
from urllib.parse import quote, quote_plus

import pytest
from pydantic import BaseModel, Field, SecretStr

from pillion.presentation import redaction
from pillion.presentation.approval import approval_text
from pillion.presentation.levels import levels
from pillion.presentation.redaction import (
    MARKER,
    environment_secrets,
    find_marker,
    is_credential,
    redact,
    scrub,
    scrub_error,
    secrets_in,
)

SECRET = {"writeOnly": True}
HINT = "x-vehicle-presentation"


def pin(schema):
    return {"properties": {"pin": schema}}


@pytest.mark.parametrize(
    "name",
    """password token accessToken refresh_token API-KEY apikey secret Authorization credential
    client_secret githubToken Set-Cookie privateKey passphrase PGPASSWORD AWS_SECRET_ACCESS_KEY
    credentials api_keys access_tokens page_access_token NEXT_AUTH_TOKEN password2
    email_change_token BACK_END_TOKEN signup_completion_token metaMaskToken after_token""".split(),  # noqa: SIM905
)
def test_a_name_that_ends_like_a_credential_is_one(name):
    assert is_credential(name)


@pytest.mark.parametrize(
    "name",
    """max_tokens tokens next_token pageToken nextPageToken NextToken continuation_token
    token_count tokenizer secretary password_hint key public_key author""".split(),  # noqa: SIM905
)
def test_counts_and_paging_tokens_are_not_credentials(name):
    assert not is_credential(name)


def test_credentials_are_hidden_at_any_depth_and_the_original_is_untouched():
    value = {"rows": [{"id": 1, "token": "t"}], "credentials": {"a": "b"}, "password": 1234}
    before = copy.deepcopy(value)
    assert redact(value) == {
        "rows": [{"id": 1, "token": MARKER}],
        "credentials": MARKER,
        "password": MARKER,
    }
    assert value == before


def test_flags_counts_and_blanks_are_no_secret_and_nothing_is_copied():
    value = [{"has_password": True, "token": None, "secret": "", "secrets": 3, "cookie": MARKER}]
    assert redact(value, {"items": pin(SECRET)}, {"absent"}, omit=True) is value


@pytest.mark.parametrize(
    "schema",
    [
        pin(SECRET),
        pin({"format": "password"}),
        pin({"anyOf": [{"type": "null"}, SECRET]}),
        pin({**SECRET, HINT: "reveal"}),
        {"oneOf": [pin({"type": "string"}), pin(SECRET)]},
        {"allOf": [{"$ref": "#/$defs/a~1b"}], "$defs": {"a/b": pin(SECRET)}},
        {"additionalProperties": SECRET, "properties": {"id": {}}},
        {"patternProperties": {"^p": SECRET}},
        {"anyOf": [{"$ref": "#"}, {"$ref": "#/missing"}, True, pin(SECRET)]},
    ],
)
def test_a_schema_marks_a_secret(schema):
    value = {"id": "7", "pin": "1234"}
    assert redact(value, schema) == {"id": "7", "pin": MARKER}
    assert secrets_in(value, schema) == {"1234"}


def test_a_recursive_model_is_followed_to_any_depth():
    class Node(BaseModel):
        pin: SecretStr | None = None
        pair: tuple[str, SecretStr] | None = None
        children: list["Node"] = []

    value, expected = {"pin": "1234", "pair": ["a", "b"]}, {"pin": MARKER, "pair": ["a", MARKER]}
    for _ in range(99):
        value, expected = {"children": [value]}, {"children": [expected]}
    assert redact(value, Node.model_json_schema()) == expected


def test_a_whole_output_can_be_a_secret():
    assert redact("abc", SECRET) == MARKER


def test_an_author_can_reveal_a_field_but_not_one_of_another_union_member():
    class Word(BaseModel):
        token: Annotated[str, Field(json_schema_extra={HINT: "reveal"})] | None

    class Login(BaseModel):
        token: str

    word, login = Word.model_json_schema(), Login.model_json_schema()
    assert redact({"token": "the"}, word) == {"token": "the"}
    assert redact({"token": "the"}, {"anyOf": [word, login]}) == {"token": MARKER}


def test_omitted_fields_are_dropped_only_on_request_and_are_no_secret():
    value, schema = {"id": 1, "pin": "long text"}, pin({HINT: "omit"})
    assert redact(value, schema) is value
    assert redact(value, schema, omit=True) == {"id": 1}
    assert secrets_in(value, schema) == set()


def test_known_secrets_are_replaced_in_values_and_keys():
    value = {"url": "https://x/?k=s3cret", "s3cret": 1, "0ther": 2}
    assert redact(value, known={"s3cret", "0ther"}) == {
        "url": f"https://x/?k={MARKER}",
        MARKER: 1,
        f"{MARKER} 3": 2,
    }


def test_an_image_is_not_damaged_by_a_chance_match():
    value = {"content": [{"type": "image", "data": "AAabcdAA", "mimeType": "image/png"}]}
    assert redact(value, known={"abcd"}) is value


def test_an_images_other_fields_are_scrubbed():
    image = {"type": "image", "data": "AAabcdAA", "mimeType": "image/png"}
    assert redact(image | {"alt": ["is abcd"]}, known={"abcd"}) == image | {"alt": [f"is {MARKER}"]}


@pytest.mark.parametrize("count", [1, 100])
def test_a_number_is_hidden_if_the_whole_of_it_is_a_known_secret(count):
    assert redact([1, 12, True] * count, known={"1"}) == [MARKER, 12, True] * count


@pytest.mark.parametrize(
    ("long", "rest"),
    [("key-" + "x" * 10**6, "key-0000" * 10**5), ("a" * 10**6, "aaab" * 10**5)],
    ids=["shared prefix", "repetitive"],
)
def test_a_long_secret_among_many_is_not_compared_wherever_it_could_start(long, rest):
    known = {long, *(f"key-{number:09}" for number in range(1, 300))}
    assert scrub(f"{long} {rest} key-000000007", known) == f"{MARKER} {rest} {MARKER}"


def test_many_secrets_of_every_length_are_found_where_one_starts_another():
    known = {"k" + "0123456789" * 200} | {("k" + "0123456789" * 40)[:n] for n in range(4, 400)}
    assert scrub(" ".join(known), known) == " ".join([MARKER] * len(known))


@pytest.mark.parametrize(
    "sent",
    [
        '{"pin": "s3cret"}',
        ' {"pin": "s3cret',
        "{'pin': 's3cret'}",
        json.dumps({"inner": json.dumps([{"token": "s3cret"}])}),
    ],
)
def test_secrets_are_found_in_an_object_sent_as_a_string(sent):
    assert secrets_in({"owner": sent}, {"properties": {"owner": pin(SECRET)}}) == {"s3cret"}


@pytest.mark.parametrize(
    "spell",
    [str, lambda s: json.dumps(s)[1:-1], lambda s: repr(s)[1:-1], quote, quote_plus],
)
def test_scrubbing_knows_escaped_spellings(spell):
    secret = "p\"a's/s é\n1"
    assert scrub(f"<{spell(secret)}>", {secret}) == f"<{MARKER}>"


@pytest.mark.parametrize("others", [0, 1000])
def test_scrubbing_leaves_no_part_of_overlapping_secrets(others):
    known = {"abcd", "abcdef", "efgh", "DACT", "xyz", *(f"other{n}" for n in range(others))}
    once = scrub("abcdefgh xyz abcd", known)
    assert once == f"{MARKER} xyz {MARKER}"
    assert scrub(once, known) == once


def test_scrubbing_sees_through_highlighting_and_a_scheme():
    assert scrub("s3\x1b[31mcr\x1b[0met", {"s3cret"}) == MARKER
    assert scrub("bad key abc123", {"Bearer abc123"}) == f"bad key {MARKER}"


def test_the_environment_gives_credentials_and_url_passwords(monkeypatch):
    monkeypatch.setattr(
        "os.environ",
        {
            "AWS_SECRET_ACCESS_KEY": "value-one",
            "AWS_BEARER_TOKEN_BEDROCK": "value-two",
            "STRIPE_KEY": "value-three",
            "DATABASE_URL": "postgres://me:p%40ssword@db:5432/app",
            "SHORT_TOKEN": "1234567",
            "TOKEN_FILE": "/run/secrets/token",
            "PWD": "/home/someone",
            "SERVICE_ACCOUNT": '{"type": "service_account", "private_key": "value-four"}',
            "TEST_DB": "postgres://postgres:postgres@db/app",
            "COOKIE_DOMAIN": "staging.example.com",
            "JWT_TOKEN_ISSUER": "https://auth.example.com",
            "TABLE_PARTITION_KEY": "customer_identifier",
        },
    )
    assert environment_secrets() == {
        *("value-one", "value-two", "value-three", "value-four", "p%40ssword", "p@ssword")
    }


def test_the_first_field_that_is_the_marker_is_named():
    assert find_marker({"a": f"see {MARKER}", "b": [1, {"c": MARKER}], "d": MARKER}) == "b.1.c"
    assert find_marker({"a": f"see {MARKER}"}) is None
    assert find_marker(redact({"db": "pg://ada:s3cret@db/x"})) == "db"


def test_an_approval_hides_no_command_that_poses_as_a_password():
    assert "reboot" in approval_text({"command": "x://a:;reboot;@h"})


def test_the_parts_of_a_secret_are_sought_too():
    line = "QUJD" * 16
    known = {f"-----BEGIN KEY-----\n{line}\n-----END KEY-----", "pg://ada:long-s3cret@db", "it's"}
    text = f"-----BEGIN KEY----- 2: {line} long-s3cret " + shlex.quote("it's")
    assert scrub(text, known) == f"-----BEGIN KEY----- 2: {MARKER} {MARKER} '{MARKER}'"


@pytest.mark.parametrize(
    "text",
    [
        "401 for url: https://h/x?a=1&api_key=%s&b=2",
        "403 for url 'https://h/x?key=%s'",
        "é İ could not clone https://ada:%s@h/x.git",
        "Command '['curl', '-H', 'Authorization: Bearer %s']' returned 22",
        "Command '['mysql', '--password', '%s', 'shop']' returned 1",
        "Command 'PGPASSWORD=%s psql' returned 2",
        "Command 'deploy --token %s --now' returned 2",
        "bad Login(user='ada', password='%s')",
        'bad {"client_secret":"%s","n":1}',
        "bad [('X-Api-Key', '%s')]",
        "Field required [type=missing, input_value=%s, input_type=dict]",
    ],
)
def test_an_error_loses_what_it_labels_as_a_credential(text):
    assert scrub_error(text % "s3cret-0123456789") == text % MARKER


@pytest.mark.parametrize(
    "text",
    [
        "Unexpected token: 'semicolon'",
        "Invalid password: minimum length is 12",
        "Missing Authorization: provide one",
        "Columns ['password', 'address_line_1'] not found",
        "Request(max_tokens=1000000, token=None, key='customers', page_token='abcdefgh')",
        "unknown option --token --verbose",
        "usage: deploy --api-key API_KEY. The --token option is required",
        '{"errors": {"password": "must have 8 characters", "token": "expired"}}',
        "Send Authorization: Bearer <token>, or set GH_TOKEN=$GITHUB_TOKEN",
        "    Client(api_key=self.api_key, password=password)",
        '{"url":"https://example.com","email":"bob@example.com"}',
        "['http://localhost:3000','bob@example.com']",
    ],
)
def test_an_error_keeps_what_only_mentions_a_credential(text):
    assert scrub_error(text) is text


@pytest.mark.parametrize(
    "url",
    [
        "https://example.com?q=from:bob@example.com",
        "jdbc:sqlserver://db:1433;user=ada@corp",
        "http://[::1]:8080?to=bob@example.com",
        "abfss://11111111-2222-3333-4444-555555555555@lake.example.com/sales",
        "pg://ada:$PASSWORD@db",
        "pg://ada:$(PASSWORD)@db",
        "pg://ada:%s@db",
    ],
)
def test_a_url_with_no_password_is_left_whole(url):
    assert redact([url]) == [url] and not secrets_in([url])


@pytest.mark.parametrize("form", ["https://%s@h/x", "redis://:%s@h", "pg://ada@corp:%s@h:5432"])
def test_a_url_loses_its_password_or_token(form):
    assert redact([form % ("12345678abcdefgh" * 2)]) == [form % MARKER]


def test_a_known_secret_goes_whole_from_an_error():
    assert scrub_error("password=s3cret&more", ["s3cret&more"]) == f"password={MARKER}"


def test_a_deep_value_is_not_read_again_at_each_depth(monkeypatch):
    looks, value = [], {"token": "s3cret"}
    monkeypatch.setattr(redaction, "levels", lambda value: looks.append(1) or levels(value))
    for _ in range(100):
        value = [value, *range(64)]
    assert "s3cret" not in str(redact(value))
    assert len(looks) < 5


def test_a_pattern_that_would_take_for_ever_counts_as_a_match():
    schema = {"patternProperties": {"(a|aa)+$": {"writeOnly": True}}}
    key = "a" * 80 + "!"
    assert redact({key: "x", "b": "y"}, schema) == {key: MARKER, "b": "y"}


@pytest.mark.parametrize(
    "value",
    [
        {"properties": {"password": {"type": "string", "minLength": 8, "writeOnly": True}}},
        {"dependencies": {"cookie": "^0.5.0", "jsonwebtoken": "9.0.2"}},
        {"scroll_token": "s", "IdempotencyToken": "i", "total_token": 30, "cls_token": "[CLS]"},
        [{"name": "Accept", "value": "text/html"}, {"name": "has_token", "value": True}],
        [{"name": "Cookie", "value": 12}, {"name": "Victoria's Secret", "value": "$1,200"}],
        {"env": [{"name": "REQUIRE_PASSWORD", "value": "false"}]},
        {"usage": {"input_token": 120, "maxOutputToken": 4096, "n_token": 7}},
        [["password", "VARCHAR(255) NOT NULL"], ["Authorization", "X-Requested-With"]],
        ["http://h:8080?to=ada@example.com", "oci://nginx:1.25@sha256:ab", "ssh://git@h/x"],
        ["pg://app:${PASSWORD}@db", "engine = connect('pg://app:example@db')"],
    ],
)
def test_what_only_describes_a_secret_is_shown(value):
    assert redact(value) is value
    assert secrets_in(value) == set()


@pytest.mark.parametrize(
    ("value", "secret"),
    [
        ({"password": "1.22.333"}, "1.22.333"),
        ({"credential": {"name": "s3cret"}}, "s3cret"),
        ({"secrets": {"webhook_path": "s3cret", "other": "x"}}, "s3cret"),
        ({"credentials": {"at": "s3cret", "rt": "x"}}, "s3cret"),
        ({"credentials": {"user": "x", "scopes": [{"id": "s3cret"}]}}, "s3cret"),
        ({"password": {"type": "string", "default": "s3cret"}}, "s3cret"),
        ({"name": "db", "key": "password", "value": "s3cret"}, "s3cret"),
        ({"cache": "redis://:s3cret@db:6379/0"}, "s3cret"),
        ({"remote": f"https://{'t0ken' * 8}@example.com/x.git"}, "t0ken" * 8),
        ({"headers": [["Cookie", "sid=0123456789abcdef"]]}, "sid=0123456789abcdef"),
    ],
)
def test_a_secret_that_looks_ordinary_is_still_hidden_and_sought(value, secret):
    assert secret not in json.dumps(redact(value)) + approval_text(value)
    assert secret in secrets_in(value)


def test_a_variable_is_never_a_paging_token(monkeypatch):
    monkeypatch.setenv("FB_PAGE_TOKEN", "value-one")
    assert "value-one" in environment_secrets()


def test_the_quick_look_at_a_long_value_agrees_with_the_walk(monkeypatch):
    rng = random.Random(1)
    words = ["a", "name", "Key", "value", "pin", "token", "s3cret", "s3\x1b[1mcret", "cre", "\x1b]"]
    words += ["\x07", "s3", "cret", "\n", "é", "\x9b", MARKER, ""]
    words += ["x://u:", "p@h", "x://u:p@h", "Cookie", "sid=0123456789abcdef"]
    schemas = [
        None,
        pin(SECRET),
        {"items": pin({HINT: "omit"})},
        {"items": {"$ref": "#"}, **pin(SECRET)},
    ]

    def made(depth):
        members = [made(depth - 1) for _ in range(rng.randint(0, 3) if depth else 0)]
        text = "".join(rng.choices(words, k=rng.choice([1, 1, 3])))
        return rng.choice([text, members or 1, {rng.choice(words): each for each in members}])

    for _ in range(2000):
        case = made(3), rng.choice(schemas), rng.choice([(), {"s3cret", "cre"}, {"s3\ncret"}])
        results = []
        for long in (0, 64):
            monkeypatch.setattr(redaction, "_LONG", long)
            results.append(redact(*case, omit=True))
        assert results[0] == results[1], case


def test_only_the_secret_part_of_a_credential_is_sought_elsewhere():
    value = {"cookies": [{"name": "sid", "value": "s3cret", "domain": "example.com"}]}
    assert redact(value) == {"cookies": MARKER}
    assert secrets_in(value) == {"s3cret"}
    marked = {"properties": {"cookies": SECRET}}
    assert secrets_in(value, marked) == {"sid", "s3cret", "example.com"}


@pytest.mark.parametrize("rows", [0, 100])
@pytest.mark.parametrize(
    ("row", "schema", "known"),
    [
        ({"a": [{"token": "s3cret"}]}, None, ()),
        ({"name": "Authorization", "value": "s3cret"}, None, ()),
        ({"Name": "/prod/db/password", "Value": "s3cret"}, None, ()),
        ({"pin": "s3cret"}, {"items": {"$ref": "#/$defs/a"}, "$defs": {"a": pin(SECRET)}}, ()),
        ({"a": ["\x1b]", "see s3\x1b[1mcret\x07"]}, None, {"s3cret"}),
        ({"s3cret": 1}, None, {"s3cret"}),
        ({"a": "cre"}, None, {"cre"}),
        ({"remote": "https://ada:s3cret@example.com/x.git"}, None, ()),
        ({"headers": [["X-Api-Key", "s3cret-0123456789"]]}, None, ()),
        ({"index": "password", "value": "s3cret"}, None, ()),
    ],
)
def test_a_secret_is_found_after_any_number_of_plain_rows(rows, row, schema, known):
    value = [*({"name": "n", "value": n} for n in range(rows)), row]
    assert "cre" not in json.dumps(redact(value, schema, known))
