"""The API that extensions are written against, and the dispatch that every host shares.

docs/architecture.md follows a tool call through these modules.
"""
