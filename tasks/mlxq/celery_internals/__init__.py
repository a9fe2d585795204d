"""Every use of a private part of Celery or kombu, by producers and by workers.

tests/unit/test_upstream.py fails when one of those parts changes. Producers import only calls.py,
which works with Celery 5.4 and later. The other modules are the worker's, and need Celery 5.7.
"""
