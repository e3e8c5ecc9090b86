def test_a_mounted_tool_needs_approval_only_if_its_daemon_says_so(pillion_host, foreign, extension):
    daemon = foreign()
    daemon.add("gated", approvalRequired=True)
    daemon.add("waived", effect="destructive", requiresApproval=True, approvalRequired=False)
    daemon.add("unsaid", effect="destructive")
    look = (
        "ext.tool(lambda ctx: [t.name for t in ctx.get_all_tools() if t.needs_approval], name='ls')"
    )
    assert pillion_host(extension(daemon.mount() + look)).call("ls").value == ["gated"]
