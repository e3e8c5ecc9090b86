import json

from pillion.testing import Call, call

FILING = """
    import datetime, enum

    class Kind(enum.Enum):
        BUG = "bug"

    class Person(BaseModel):
        name: str
        age: int | None = 30

    @ext.tool
    def file(kind: Kind, owner: Person, cursor: str | None = None, limit: int = 20):
        '''File a report.

        Args:
            kind: What it is about.
        '''
        return repr((kind, owner, cursor, limit))

    @ext.tool
    def pay(amount: int, note: str = "", when: datetime.datetime | None = None):
        return repr((amount, note, when and when.isoformat()))

    @ext.tool
    def login(user: str, pin: SecretStr, token: str = ""):
        return pin.get_secret_value()[::-1]

    @ext.tool(name="codes.check")
    def check(code: Annotated[str, Field(pattern=r"(?P<digits>^[0-9]+$)")]):
        return code
"""


def test_the_schema_is_self_contained_and_optional_fields_have_one_type(run):
    tools = run(FILING).tools()
    schema = tools["file"].parameters
    assert tools["file"].description == "File a report."
    assert "$ref" not in json.dumps(schema)
    assert schema["required"] == ["kind", "owner"]
    assert schema["properties"]["cursor"] == {"type": "string"}
    assert schema["properties"]["kind"]["description"] == "What it is about."
    assert schema["properties"]["owner"]["properties"]["name"] == {"type": "string"}
    assert "codes_check" in tools


def test_a_models_usual_slips_are_undone(run):
    results = (
        run(FILING)
        .start(
            call("file", kind="bug", owner='{"name": "Ada"}', cursor=None, limit=None),
            call("file", kind="bug", owner={"name": "Ada", "age": None}, limit="3"),
            call("pay", amount=5, when="2027-01-02T03:04:05"),
            call("codes_check", code="123"),
            Call("pay", '{"amount": 1, "note": "a\\u2028b \\ud83d"}'),
        )
        .wait()
    )
    assert [result.text for result in results] == [
        "(<Kind.BUG: 'bug'>, Person(name='Ada', age=30), None, 20)",
        "(<Kind.BUG: 'bug'>, Person(name='Ada', age=None), None, 3)",
        "(5, '', '2027-01-02T03:04:05')",
        "123",
        "(1, 'a\\u2028b \ufffd', None)",
    ]


def test_nothing_is_coerced_at_a_loss(run):
    bad = [{"amount": amount} for amount in (None, True, 1.5, "3.5")] + [{"amount": 1, "note": 7}]
    calls = [Call("pay", arguments) for arguments in bad] + [call("login", user=None, pin="p")]
    results = run(FILING).start(*calls).wait()
    assert all(result.text.startswith("invalid-input") for result in results)
    assert "amount: Input should be a valid integer" in results[0].text
    assert "note: Input should be a valid string" in results[4].text


def test_invalid_arguments_give_paths_and_reasons_but_no_values(run):
    host = run(FILING)
    missing, nested, unknown, good = host.start(
        call("login", pin="s3cret-pin", token="s3cret"),
        call("file", kind="s3cret", owner='{"age": "s3cret"}'),
        call("pay", amount=1, dry_run=True),
        call("login", user="ada", pin="abcd"),
    ).wait()
    assert "user: Field required" in missing.text
    assert "kind: Input should be 'bug'" in nested.text
    assert "owner.name: Field required" in nested.text
    assert "dry_run: Unknown field" in unknown.text
    assert good.text == "dcba"
    stored = [e for e in host.entries() if e.get("message", {}).get("role") == "toolResult"]
    assert len(stored) == 4
    assert "s3cret" not in json.dumps(stored) + host.log
