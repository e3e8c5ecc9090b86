import json
import subprocess

import pytest

from pillion.hosts.pi.launch import SHIM

LIST = {"type": "array"}


@pytest.mark.parametrize(
    ("schema", "decoded"),
    [
        ({"properties": {}, "additionalProperties": LIST}, ["a", "__proto__", "constructor"]),
        ({"properties": {"a": False}, "additionalProperties": LIST}, ["__proto__", "constructor"]),
        ({"properties": {"a": LIST}, "additionalProperties": {"anyOf": [LIST, True]}}, ["a"]),
    ],
)
def test_a_string_is_decoded_only_where_the_schema_has_no_room_for_one(schema, decoded):
    given = dict.fromkeys(["a", "__proto__", "constructor"], "[]")
    script = f"""
        import {{ prepare, Shape }} from {json.dumps((SHIM / "arguments.mjs").as_uri())};
        const [schema, given] = JSON.parse(process.argv[1]);
        console.log(JSON.stringify(prepare(given, new Shape([schema]))));
    """
    argv = ["node", "--input-type=module", "-e", script, json.dumps([schema, given])]
    assert json.loads(subprocess.check_output(argv)) == given | {key: [] for key in decoded}
