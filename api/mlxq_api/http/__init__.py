"""The HTTP API. It holds no model and no state: each request becomes jobs on the queue."""
