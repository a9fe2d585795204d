"""Every use of a private part of Celery or kombu, by producers and by workers.

tests/unit/test_upstream.py fails when one of those parts changes. Producers import only calls.py,
task_options.py and full_redis.py, which work with Celery 5.4 and later. The others need Celery 5.7.
"""
