"""The one path from frames to glosses."""
