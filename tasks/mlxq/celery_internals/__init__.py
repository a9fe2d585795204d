"""Every use of a private part of Celery or kombu, by producers and by workers.

tests/unit/test_upstream.py fails when one of those parts changes. Producers import only calls.py
and full_redis.py, which work with Celery 5.4 and later. The other modules need Celery 5.7.
"""
