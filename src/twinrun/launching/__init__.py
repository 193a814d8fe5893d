"""Making launches and judging stages of them. Begin with `session.open_session`.

Nothing is imported here, so that `compare` can use `settings` without paying for the rest.
"""
