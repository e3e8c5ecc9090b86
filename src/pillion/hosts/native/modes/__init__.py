"""The front ends with no terminal: print, JSON and RPC."""
