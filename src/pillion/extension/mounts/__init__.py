"""Operations that run in another process, as tools. Only `table` and `mount` load without one."""
