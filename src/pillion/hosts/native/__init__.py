"""Pillion's own agent, `pillion run`.

A front end (`terminal` or one of `modes`) drives a `Chat`, which opens one session after another.
For each, it reads the `project`, loads the extensions under a `NativeHost`, and makes a
`SessionState` and a `Scheduler`. The scheduler starts a `PromptRun` for each prompt.
"""
