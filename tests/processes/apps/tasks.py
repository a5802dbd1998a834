"""A Celery worker that gives itself 30 tasks of 10 calls each."""

import os

from celery import Celery
from celery.signals import worker_ready

from tests.processes.apps import web

app = Celery()
app.conf.task_default_queue = f"tidegate-{os.getpid()}"


@app.task
def spend():
    with open(os.environ["RESULTS"], "a") as results:
        results.write(f"{os.getpid()} {web.spend(10)} {web.segment()}\n")


@worker_ready.connect
def send_tasks(**_):
    for _ in range(30):
        spend.delay()
