"""From answers to intervals on scores."""
