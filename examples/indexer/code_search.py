"""The indexer's tools in a conversation: `pillion pi -e code_search.py`, in as many as you like."""

from pathlib import Path

from pillion import Extension

ext = Extension("code-search")
ext.mount("indexer", start=Path(__file__).with_name("indexer.py"))
