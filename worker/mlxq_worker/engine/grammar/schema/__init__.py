"""From a JSON Schema to a grammar, and the validation of answers. It runs in a sandbox.

Start reading at convert.py. Where a keyword cannot be written as a grammar, the grammar admits too
much, and validate.py has the last word.
"""
