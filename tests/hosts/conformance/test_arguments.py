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

    class Folder(BaseModel):
        children: list["Folder"] = []

    @ext.tool(name="x" * 55)
    def walk(root: Folder):
        return len(root.children[0].children)

    @ext.tool(name="codes.check")
    def check(code: Annotated[str, Field(pattern=r"(?P<digits>^[0-9]+$)")]):
        return code
"""


def test_the_schema_is_self_contained_and_optional_fields_have_one_type(run):
    host = run(FILING)
    tools = host.tools()
    schema = tools["file"].parameters
    assert tools["file"].description == "File a report."
    assert "$ref" not in json.dumps(schema)
    assert schema["required"] == ["kind", "owner"]
    assert schema["properties"]["cursor"] == {"type": "string"}
    assert schema["properties"]["kind"]["description"] == "What it is about."
    assert schema["properties"]["owner"]["properties"]["name"] == {"type": "string"}
    assert "codes_check" in tools
    (long,) = [name for name in tools if name.startswith("xxx")]
    assert len(long) == 48
    assert "$ref" not in json.dumps(tools[long].parameters)
    assert host.call(long, root={"children": [{"children": [{}, {"children": [{}]}]}]}).text == "2"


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


def test_prepare_takes_a_form_that_the_schema_does_not_show(run, notes):
    host = run("""
        def as_list(input):
            return {"names": [input["name"]]} if "name" in input else input

        @ext.tool(prepare=as_list)
        def greet(names: list[str]):
            return " and ".join(names)

        ext.guard("greet")(lambda call: note(call.input))
    """)
    old, new, bad = host.start(
        call("greet", name="Ada"), call("greet", names=["Bo", "Cy"]), call("greet", name=5)
    ).wait()
    assert (old.text, new.text) == ("Ada", "Bo and Cy")
    assert "names.0: Input should be a valid string" in bad.text
    assert sorted(notes()) == ["{'names': ['Ada']}", "{'names': ['Bo', 'Cy']}"]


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
