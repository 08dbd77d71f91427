"""What runs on a node. It is sent there as one file, and needs only the standard library of Python 3.6."""
