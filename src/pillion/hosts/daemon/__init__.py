"""An extension as a daemon on Vehicle's wire."""
