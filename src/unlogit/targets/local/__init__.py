"""Targets that run on this machine and score a table of rows: a program, a SQL query or a workbook."""
