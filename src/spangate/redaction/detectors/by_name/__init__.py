"""Finds secrets by a sensitive name beside them, such as `password` or `X-Api-Key`.

`name_classifier` says which names are sensitive, and `sensitivity` which values then count as
secrets. In text, `text_search` finds each name and looks for its value in `tables`, `assignments`,
`labeled_values`, `blocks` and `nearby_values`. In parsed JSON, `json_fields` does that job.
"""
