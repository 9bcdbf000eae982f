import os

# The commands that are timed must find Python's bytecode cached, as they do for users. pip caches it as it installs but
# uv does not, and without it JAX takes four times as long to import.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
