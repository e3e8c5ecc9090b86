def test_a_mounted_tool_needs_approval_only_if_its_daemon_says_so(pillion_host, foreign, extension):
    daemon = foreign()
    daemon.add("gated", approvalRequired=True)
    daemon.add("waived", effect="destructive", requiresApproval=True, approvalRequired=False)
    daemon.add("unsaid", effect="destructive")
    look = (
        "ext.tool(lambda ctx: [t.name for t in ctx.get_all_tools() if t.needs_approval], name='ls')"
    )
    assert pillion_host(extension(daemon.mount() + look)).call("ls").value == ["gated"]


def test_plain_code_lists_activates_and_calls_through_ctx_mounts(pillion_host, foreign, extension):
    daemon = foreign()
    daemon.add("a.read")
    daemon.add("guarded", permissions=["admin"])
    source = f"""{daemon.mount("permissions=[], principal={'id': 'ada'}")}
ext.defer_mounts()

@ext.tool
def look(ctx):
    [mount] = ctx.mounts
    mount.refresh()
    mount.activate(*mount.operations)
    found = [[each.name, each.tool, each.permitted] for each in mount.operations]
    return [mount.name, mount.reachable, found, mount.invoke("a.read", {{"n": 1}})]
"""
    host = pillion_host(extension(source))
    assert list(host.tools()) == ["look"]
    found = [["a.read", "a_read", True], ["guarded", "guarded", False]]
    assert host.call("look").value == ["demo", True, found, {"echoed": {"n": 1}}]
    assert set(host.tools()) == {"look", "a_read"}
    assert daemon.calls[0]["principal"] == {"id": "ada"}
