"""Reads the value that a model wrote together with the place in its source that it came from.

A model drops brackets, a scale or an era as it copies, and it misreads separators. So the source
has the last word on what a copy means, and a copy that says something else is marked.
"""
