"""Hosts adapt events and a context. They hold no rules of their own."""
