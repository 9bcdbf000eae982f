"""Corpus readers, video decoding, the frame store and packed batches."""
