"""From a config and its flags to checked settings."""
