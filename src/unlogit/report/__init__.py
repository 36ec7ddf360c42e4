"""The report: one offline HTML page for a run, a comparison, an audit or a log's clients."""

from unlogit.report.page import render

__all__ = ["render"]
