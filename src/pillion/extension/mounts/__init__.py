"""Operations that run in another process, as tools. `info` is what extensions see of them."""
