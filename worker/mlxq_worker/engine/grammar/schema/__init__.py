"""Converts a JSON Schema to a grammar, and validates answers. All of it runs in the sandbox.

Start reading at convert.py. Where a keyword cannot be written as a grammar, the grammar admits too
much, and validate.py refuses what is left. Three words recur. A *shape* is one alternative of a
schema (shapes.py). A *rival* is a shape that a value must not match, as under `not` or `oneOf`. A
*term* is a set of strings (terms.py).
"""
