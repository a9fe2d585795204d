"""OpenAI's requests and replies, for the HTTP API and for batch files.

The models here check only what OpenAI spells differently. A value that a job takes as it is gets
checked by `Job`, under the name that the request gave it.
"""
