"""The back ends, one folder for each kind of scheduler, and the code that they share."""
