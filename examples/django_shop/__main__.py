"""Sends one job, and then a chord of chains. Every result is read from Django's database."""

import django
from celery import chord

from examples.django_shop.celery import app
from examples.django_shop.tasks import REVIEWS, count_moods, fetch_review
from mlxq import Client

django.setup()
client = Client(app)
mood = client.signature("Is this review happy or angry? {input}", choices=["happy", "angry"])

print("one review:", mood.delay("What a fine teapot!").get(timeout=120)["text"])

reviews = [fetch_review.s(number) | mood for number in range(len(REVIEWS))]
print("all reviews:", chord(reviews)(count_moods.s()).get(timeout=120))
