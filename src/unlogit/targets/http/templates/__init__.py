"""Requests that users supply: a curl command, a raw request or a body, with placeholders or example values."""
