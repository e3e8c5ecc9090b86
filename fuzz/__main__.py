"""Fuzz every parser, or those named: `make fuzz ARGS="frames --seconds 600"`.

Each file here has `check(data)`, which raises on a fault, and `SEEDS` to start from. What atheris
learns and finds is kept in .fuzz/NAME. Turn a finding into a small test beside the parser's own.
"""

import argparse
import importlib
import subprocess
import sys
from pathlib import Path

import atheris

HERE = Path(__file__).parent
TARGETS = sorted(path.stem for path in HERE.glob("[!_]*.py"))
CAPS = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=8192"]


def fuzz(name, seconds):
    with atheris.instrument_imports(include=["pillion", "fuzz"]):
        target = importlib.import_module(f"fuzz.{name}")
    work = HERE.parent / ".fuzz" / name
    corpus = work / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [f"-max_total_time={seconds}", f"-artifact_prefix={work}/", "-verbosity=0"]
    atheris.Setup([name, str(corpus), *CAPS, *options, "-print_final_stats=1"], target.check)
    atheris.Fuzz()  # it ends the process


parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
parser.add_argument("names", nargs="*", help=", ".join(TARGETS))
parser.add_argument("--seconds", type=int, default=60, help="for each")
asked = parser.parse_args()
if unknown := set(asked.names) - set(TARGETS):
    parser.error(f"There is no target {unknown.pop()!r}. Choose from: {', '.join(TARGETS)}.")
if len(asked.names) == 1:
    fuzz(asked.names[0], asked.seconds)
failed = []
for name in asked.names or TARGETS:
    print(f"\n== {name} ==", flush=True)
    argv = [sys.executable, "-m", "fuzz", name, "--seconds", str(asked.seconds)]
    if subprocess.run(argv, cwd=HERE.parent).returncode:
        failed.append(name)
sys.exit(f"Faults in: {', '.join(failed)}" if failed else 0)
