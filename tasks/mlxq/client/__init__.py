"""The clients. core.py has all of their logic, and `Client` and `AsyncClient` only call it."""
