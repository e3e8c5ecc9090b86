"""Runs `pillion run` again and again, and kills it at seeded points. It reports what each run
had said by then. Forking spares each run the imports."""

import json
import os
import random
import signal
import sys
import time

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
    import aiohttp  # noqa: F401

    import pillion.hosts.native.main  # noqa: F401
    from pillion import models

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
