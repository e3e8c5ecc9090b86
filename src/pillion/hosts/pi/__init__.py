"""Python extensions inside Pi: a shim in its process, and a worker beside it."""
