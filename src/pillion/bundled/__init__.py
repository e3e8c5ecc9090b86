"""Extensions that ship with Pillion. They use the same public API as any other."""
