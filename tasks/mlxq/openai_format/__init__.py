"""OpenAI's requests and replies, for the HTTP API and for `mlxq batch`."""
