"""The whole job: prepare, stage one, stage two and evaluation in one work directory."""
