"""For trying it on your own machine. With $PGDATABASE set, it uses that PostgreSQL database."""

import os
from pathlib import Path

SECRET_KEY = "for this example only"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "shop.urls"
TIME_ZONE = "Europe/Paris"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = ["onceper.django", "shop"]

FOLDER = Path(__file__).parents[1]
SQLITE = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": FOLDER / "shop.db",
    "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    "TEST": {"NAME": FOLDER / "test.db"},
}
POSTGRES = {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ.get("PGDATABASE")}
DATABASES = {"default": POSTGRES if POSTGRES["NAME"] else SQLITE}

TASKS = {"default": {"BACKEND": "onceper.django.tasks.Backend"}}  # Django 6 and newer
