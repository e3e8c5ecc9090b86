"""Pillion's own agent. `Chat` is what a front end drives; `main.run` picks the front end."""
