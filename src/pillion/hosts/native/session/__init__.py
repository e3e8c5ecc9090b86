"""One open session at work: its state, its queues, and the runs that prompts lead to."""
