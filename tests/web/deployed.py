"""The shared site under real servers, at 100 requests an hour for each client."""

import os

import django
from django.conf import settings

from . import sites

settings.configure(ALLOWED_HOSTS=["*"])
django.setup()
sites.started = sites.Asgi  # Here the server runs the start-up.
app = getattr(sites, os.environ["SITE"])(lambda: 200, limit="100/hour").app
