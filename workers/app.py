"""The Celery app and its tasks.

A message carries no work: it wakes a worker, which claims a batch of jobs from the database. So a
message that is lost, late or repeated does no harm, and a lease only runs while a worker does.
"""

from celery import Celery

from screening.service.stage import Stage, run_batch
from screening.store.tables import JobKind

IN_PROCESS = "memory://localhost"


def route(kind: JobKind) -> str:
    """The name of the task for `kind`, and of its queue."""
    return f"drscreen.{kind}"


def make_app(broker_url: str | None) -> Celery:
    app = Celery("drscreen")
    # Set after Celery has looked at its own environment variables, which belong to other programs.
    app.conf.update(
        broker_read_url=broker_url or IN_PROCESS,
        broker_write_url=broker_url or IN_PROCESS,
        # The in-process transport polls, by default once a second.
        broker_transport_options={"socket_timeout": 10} if broker_url else {"polling_interval": 0.02},
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        task_ignore_result=True,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
    )
    return app


def register(app: Celery, stage: Stage) -> None:
    @app.task(name=route(stage.kind), shared=False)
    def work() -> int:
        return run_batch(stage)
