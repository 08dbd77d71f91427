"""The back end for OpenPBS and PBS Professional."""
