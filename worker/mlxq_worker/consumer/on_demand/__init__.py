"""Serves more models than fit. Start at supervisor.py; policy.py decides what is loaded.

Each loaded model is an ordinary worker in a process of its own, so unloading it returns all of its
memory to the system, and a crash takes no other model with it.
"""
