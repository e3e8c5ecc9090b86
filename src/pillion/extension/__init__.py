"""The API that extensions are written against, and the dispatch that every host shares."""
