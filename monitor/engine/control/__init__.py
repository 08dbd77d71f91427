"""Does what users ask of a scheduler, whichever it is: submits jobs, acts on them and reads their output."""
