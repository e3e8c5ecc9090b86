import pytest

from pillion import Context, Extension
from pillion.testing import call

TOOLS = {
    "list_issues": "List the open issues of a repository.",
    "close_issue": "Close an issue in a repository.",
    "getGitHubUser": "Fetch a profile.",
    "send_invoice": "Mail a bill to a customer.",
    "query": "Run SQL on the warehouse, where every repository, issue and invoice is copied daily.",
    "tenki": "天気を調べる",
}


@pytest.fixture
def ext():
    ext = Extension("many")
    for name, description in TOOLS.items():
        ext.tool(lambda: "ran", name=name, description=description, exposure="deferred")
    ext.tool(lambda: "", name="hidden_issue", exposure="hidden")
    ext.tool(lambda: "", name="dormant_issue", active=False)

    @ext.tool(exposure="codemode", namespace="weather")
    def forecast(postcode: str):
        """What tomorrow brings."""

    @ext.on("session_start")
    async def activate(event, ctx: Context):
        assert await ctx.get_active_tools() == []
        await ctx.set_active_tools(["tool_search"])

    return ext


@pytest.fixture
def host(pillion_host, ext):
    return pillion_host("pillion.bundled.tool_search", ext)


def search(host, query, **more):
    lines = host.call("tool_search", query=query, **more).text.split("\n")[1:]
    return [line[2:].partition(":")[0] for line in lines]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("closing the issues", ["close_issue", "list_issues", "query"]),
        ("github", ["getGitHubUser"]),
        ("USERS", ["getGitHubUser"]),
        ("invoice", ["send_invoice", "query"]),
        ("queries", ["query"]),
        ("postcode", ["forecast"]),
        ("weather", ["forecast"]),
        ("天気", ["tenki"]),
        ("the zebra (", []),
    ],
)
def test_the_matches_are_ranked_and_activated(host, query, found):
    assert search(host, query) == found
    assert set(host.tools()) == {"tool_search", *found}


def test_the_limit_counts_only_tools_that_become_callable(host, ext):
    ext.set_available("close_issue", False)
    assert search(host, "close issue", limit=1) == ["list_issues"]
    assert search(host, "close issue") == ["query"]


def test_searches_in_one_message_add_up(host):
    host.start(call("tool_search", query="bill"), call("tool_search", query="profile")).wait()
    assert set(host.tools()) == {"tool_search", "send_invoice", "getGitHubUser"}


@pytest.mark.parametrize("arguments", [{"query": " "}, {"query": "issue", "limit": 0}])
def test_a_blank_query_or_no_room_is_refused(host, arguments):
    assert "invalid-input" in host.call("tool_search", **arguments).text
