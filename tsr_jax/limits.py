"""The choices and bounds that flags, configs and Python arguments share."""

PRECISIONS = ("auto", "float32", "bfloat16")
MAX_FACTOR = 64
FPS_RANGE = (0.1, 1000)
# The most frames that are read as one sentence: attention takes memory in the square of its length.
MAX_SENTENCE_FRAMES = 9000
