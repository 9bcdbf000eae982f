"""Listing, checking and splitting the clips of a corpus."""
