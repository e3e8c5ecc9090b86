"""A tool made from a function."""

from pillion.extension.tool import Tool as FunctionTool

__all__ = ["FunctionTool"]
