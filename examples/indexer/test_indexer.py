import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from pillion import Failure
from pillion.operations.remote import connect

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def daemon(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    command = [sys.executable, "-m", "pillion", "serve", HERE / "indexer.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield
        process.terminate()


def repository(path, files):
    subprocess.run(["git", "init", "-q", path], check=True)
    for name, text in files.items():
        (path / name).write_bytes(text.encode())
    return path


async def test_two_conversations_search_their_own_projects_while_one_indexes(tmp_path):
    shop = repository(tmp_path / "shop", {"cart.py": "\n" * 40 + "def totalPrice(items): ...\n"})
    blog = repository(
        tmp_path / "blog", {f"{n}.md": f"The price of post {n}\n" for n in range(300)}
    )
    in_shop, in_blog = ({"caller_project_root": str(path)} for path in (shop, blog))
    async with connect("indexer") as first, connect("indexer") as second:
        finished, progress = asyncio.Queue(), []
        await first.run_job("index", **in_shop)
        await first.subscribe("index.finished", finished.put)
        job = await second.submit("index", **in_blog)
        searches = [
            client.invoke("search", {"query": "PRICE items"}, **in_shop)
            for client in (first, second) * 10
        ]
        hit = {"path": "cart.py", "line": 41, "text": "def totalPrice(items): ..."}
        assert await asyncio.gather(*searches) == [[hit]] * 20
        summary = await second.follow(job, on_progress=progress.append)
        assert (summary["files"], await finished.get()) == (300, summary)
        assert [update["current"] for update in progress] == list(range(100))
        [found] = await second.invoke("search", {"query": "price 299"}, **in_blog)
        assert found["path"] == "299.md"


def test_a_second_conversation_searches_what_the_first_indexed(tmp_path, pillion_host, monkeypatch):
    monkeypatch.setattr("pillion.extension.mounts.connection.FIRST_PATIENCE", 60)  # a busy machine
    shop = repository(tmp_path / "shop", {"cart.py": "def total(prices): ...\n"})
    first, second = (pillion_host(HERE / "code_search.py", cwd=shop) for _ in range(2))
    assert first.call("index").value["files"] == 1
    assert first.updates
    assert second.call("search", query="prices").value[0]["path"] == "cart.py"


async def test_only_what_changed_is_read_and_only_what_git_would_show(tmp_path):
    (tmp_path / "outside").write_text("needle")
    files = {".gitignore": "*.env\n", "a.env": "needle", "binary": "needle\0", "gone": "needle"}
    shop = repository(tmp_path / "shop", files | {"edited": "hay"})
    (shop / "link").symlink_to(tmp_path / "outside")
    where = {"repository": str(shop)}
    async with connect("indexer") as indexer:
        with pytest.raises(Failure, match="not-indexed"):
            await indexer.invoke("search", where | {"query": "needle"})
        await indexer.run_job("index", where)
        (shop / "gone").unlink()
        (shop / "edited").write_bytes(b'\xef\xbb\xbfhay\r\n"needle" OR\r\n')
        summary = await indexer.run_job("index", where)
        assert (summary["changed"], summary["removed"]) == (1, 1)
        for query in ("needle", '"needle" OR'):
            found = await indexer.invoke("search", where | {"query": query})
            assert found == [{"path": "edited", "line": 2, "text": '"needle" OR'}]
        with pytest.raises(Failure, match="not-a-repository"):
            await indexer.run_job("index", {"repository": str(tmp_path / "nowhere")})
