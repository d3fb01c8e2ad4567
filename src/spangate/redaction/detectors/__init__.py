"""What counts as a secret.

`credentials`, `command_lines`, `personal_data`, `environment` and `user_patterns` recognize a
secret by its own format. `by_name` recognizes one by a name beside it, such as `password`.
To add a format, add a `Detector` (see `base`) to one of their lists, and a line to
`tests/redaction/plants.txt`.
"""
