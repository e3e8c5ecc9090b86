"""Every benchmark, or those named: `make bench ARGS="pi loop"`. Each gets a fresh process."""

import os
import platform
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
BENCHMARKS = sorted(path.stem for path in HERE.glob("*.py") if "_" not in path.stem)

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"There is no benchmark {unknown.pop()!r}. Choose from: {', '.join(BENCHMARKS)}.")
print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
failed = False
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n== {name} ==", flush=True)
    failed |= (
        subprocess.run([sys.executable, "-m", f"bench.{name}"], cwd=HERE.parent).returncode > 0
    )
sys.exit(failed)
