"""A real llama-server. The first run installs it and a small model under .tools/."""

import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from uv import find_uv_bin

TOOLS = Path(__file__).parents[2] / ".tools"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(*command):
    subprocess.run(command, check=True)


def llama_server():
    program = TOOLS / "llama/bin/llama-server"
    if not program.exists():
        build = "llama.cpp=*=cpu*" if sys.platform == "linux" else "llama.cpp"
        run("micromamba", "create", "-y", "-p", TOOLS / "llama", "-c", "conda-forge", build)
    return program


def weights():
    path = TOOLS / "smollm2-135m.gguf"
    if not path.exists():
        uv, environment, unfinished = find_uv_bin(), TOOLS / "gguf", path.with_suffix(".part")
        run(uv, "venv", "--allow-existing", "-p", sys.executable, environment)
        run(uv, "pip", "install", "-p", environment, "gguf", "huggingface_hub")
        run(environment / "bin/python", Path(__file__).with_name("to_gguf.py"), MODEL, unfinished)
        unfinished.rename(path)
    return path


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The server's base URL."""
    log = tmp_path_factory.mktemp("llama") / "server.log"
    options = "--host 127.0.0.1 --port 0 --threads 1 --parallel 1 --ctx-size 1024 --temp 0"
    command = [llama_server(), "--model", weights(), *options.split()]
    command += ["--chat-template-file", Path(__file__).with_name("tools.jinja")]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while not (ready := re.search(r"listening on (http://\S+)\n", log.read_text())):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield ready[1]
        finally:
            server.kill()
