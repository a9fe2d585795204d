"""The HTTP API. It holds no model: each request becomes jobs on the queue."""
