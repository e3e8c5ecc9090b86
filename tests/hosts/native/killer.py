"""Runs `pillion run` again and again, and kills it at seeded points. It reports what each run
had said by then. Forking spares each run the imports."""

import importlib
import json
import os
import random
import signal
import sys
import time

from pillion import messages, models
from pillion.cli.run import run


def start(*arguments):
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        os.dup2(writer, 1)
        try:
            run([*sys.argv[2:], "--mode", "json", *arguments])
        finally:
            os._exit(0)
    os.close(writer)
    return pid, os.fdopen(reader, "rb")


def warm_up():
    for name in ("hosts.native.main", "hosts.native.modes.printing", "models.transport"):
        importlib.import_module(f"pillion.{name}")
    for name in ("coding", "codemode", "tool_search"):
        for tool in importlib.import_module(f"pillion.bundled.{name}").ext.tools.values():
            tool.check()
    for kind in vars(messages).values():
        if isinstance(kind, type) and issubclass(kind, messages.Wire):
            kind.model_rebuild()
    models.available()


warm_up()
for seed in range(100):
    chance = random.Random(seed)
    session = f"{seed // 4}.jsonl"  # three in four runs resume one that was killed
    pid, output = start("--session", session, *[sys.argv[1].replace("SEED", str(seed))] * 20)
    lines = [output.readline() for _ in range(chance.randrange(1, 70))]
    time.sleep(chance.random() / 500)
    os.kill(pid, signal.SIGKILL)
    with output:
        lines += output.readlines()
    status = os.waitpid(pid, 0)[1]
    said = [json.loads(line) for line in lines if line.endswith(b"\n")]
    print(json.dumps({"session": session, "killed": os.WIFSIGNALED(status), "said": said}))
    sys.stdout.flush()
