"""Understands the commands that an agent gave to a shell. None of them is ever run.

`parser` splits a command line into simple commands, `programs` says what each of those does,
`commands` reads them from a call, and `checks` says how tests, builds and linters ended.
"""
