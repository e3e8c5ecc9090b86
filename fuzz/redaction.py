"""Redaction. The data is a secret, a NUL, and a text in which each `@` stands for that secret."""

import copy
import json
from urllib.parse import quote

from pydantic_core import from_json

from pillion.presentation.content import model_content
from pillion.presentation.drawing import Canvas
from pillion.presentation.redaction import MARKER, is_credential, redact, scrub, secrets_in
from pillion.presentation.rows import call_row, result_row
from pillion.presentation.views import project

SEEDS = [
    b"hunter22\0the key is @, twice: @@",
    b'a b/"c\xc3\xa9\0x\x1b[1m@\x1b[0m [REDACTED]',
    b"abab\0ab@ab \x1b[",
    b'Bearer abcdef\0{"rows": [{"api_key": "@", "n": 1}], "@": "{\\"password\\": \\"@\\"}"}',
]
CANVAS = Canvas(color=False)
# No other text has these letters, so a secret that starts and ends so cannot recur by chance.
START, END = "ᚠ", "ᚢ"


def hidden_fields(value):
    if isinstance(value, dict):
        yield from (v for k, v in value.items() if is_credential(k) and isinstance(v, str) and v)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from hidden_fields(item)


def check(data: bytes) -> None:
    core, _, template = data.decode(errors="ignore").replace(START, "").partition("\0")
    if len(core) >= 4 and core not in MARKER:
        assert core not in scrub(template.replace("@", core), [core]).replace(MARKER, "\0")

    secret = f"{START}{core}--{END}"
    for spelling in (secret, json.dumps(secret)[1:-1], quote(secret), repr(secret)[1:-1]):
        safe = scrub(template.replace("@", spelling), [secret])
        assert spelling not in safe or spelling in template
        assert START not in safe

    try:
        value = from_json(template.replace("@", json.dumps(secret)[1:-1]), allow_inf_nan=False)
    except ValueError:
        value = template.replace("@", secret)
    if "\\u" in template:  # it may spell those letters
        return
    given = {"password": secret, "value": value}
    before, known = copy.deepcopy(given), secrets_in(given)
    safe = redact(given, None, known)
    assert given == before and secret in known
    assert set(hidden_fields(safe)) == {MARKER}
    rows = [result_row("", {"presentation": project(safe)}), call_row("t", given, None)]
    shown = [model_content(safe)[0].text, *(line for r in rows for line in CANVAS.lines(r, 999))]
    assert START not in "".join(shown), shown
