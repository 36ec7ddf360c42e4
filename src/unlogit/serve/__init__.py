"""Host a model behind a defence, for practice and teaching. It is not made for production."""

from unlogit.serve.server import Server

__all__ = ["Server"]
