"""A login that locks out after five wrong passwords an hour, however many are tried at once.

    gunicorn examples.login:app --workers 4
    curl -i -d user=ada -d password=guess localhost:8000/login

Each attempt is charged before its password is checked, and given back unless it ends in 401.
"""

import os
from hmac import compare_digest

from flask import Flask, request

from tidegate.flask import RateLimiter, client_ip

PASSWORDS = {"ada": b"correct horse"}

app = Flask(__name__)
limiter = RateLimiter(app=app, trusted_proxies=os.getenv("TRUSTED_PROXIES"))


def user_name() -> str:
    return request.form.get("user", "").strip().casefold()


@app.post("/login")
# One address may not try many accounts, and nobody can lock a user out from another address.
@limiter.limit("50/hour", count_if=401)
@limiter.limit(
    "5/hour",
    key=lambda: (user_name(), client_ip(request)),
    count_if=401,
    detail="Too many wrong passwords. Try again later.",
)
def login():
    expected = PASSWORDS.get(user_name())
    if expected and compare_digest(expected, request.form.get("password", "").encode()):
        return {"welcome": user_name()}
    return {"detail": "Wrong user or password"}, 401
