"""Typed functions as operations, and the one pipeline that runs them."""
