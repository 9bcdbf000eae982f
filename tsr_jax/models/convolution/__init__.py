"""The one convolution over pictures, and the forms that it takes on a CPU."""
