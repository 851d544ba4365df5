"""Celery tasks, their dispatcher and the process supervisor."""
