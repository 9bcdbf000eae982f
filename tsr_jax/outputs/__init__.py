"""Timed glosses as files, and on a web page."""
