"""From what a user names to what runs: sources, their environments, and which share a process.

This runs at each launch of a host, so a plain file must import next to nothing.
"""

from pillion.packages.planning import Entry, Group, Plan, plan

__all__ = ["Entry", "Group", "Plan", "plan"]
