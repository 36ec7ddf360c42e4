"""Numbers as they appear in the names of terms and in equations."""


def format_term_number(value: float) -> str:
    """Format a knot, edge or power to 12 significant digits."""
    return f"{value:.12g}"


def format_exact_number(value: float) -> str:
    """Format `value` so that it round-trips exactly."""
    return format_term_number(value) if float(format_term_number(value)) == value else repr(float(value))
