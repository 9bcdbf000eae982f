"""CTC losses, decoding and alignment. Class 0 is the blank."""
