"""`audit`: recover the live target once, then simulate an attack on each defence against the recovered model."""

from unlogit.workflows.audit.run import audit

__all__ = ["audit"]
