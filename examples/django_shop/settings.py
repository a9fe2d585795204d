"""The project's settings. They import nothing of Django, so an mlxq worker can read them too."""

import os

SECRET_KEY = "only an example"
INSTALLED_APPS = ["django_celery_results", "examples.django_shop"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("SHOP_DATABASE", "shop.sqlite3"),
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": 30},
    }
}

CELERY_BROKER_URL = os.environ.get("SHOP_REDIS", "redis://localhost:6379/0")
CELERY_RESULT_BACKEND = "django-db"
CELERY_IMPORTS = ["mlxq.relay"]  # Its task stores each job's ending in the database.
