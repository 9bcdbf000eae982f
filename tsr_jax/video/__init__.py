"""From a video file or a folder of frames to the pictures that a model sees."""
